"""Looks over a host's waiters twice a second: tells the user, and undoes hopeless waits."""

import asyncio
from collections.abc import Mapping

from .._errors import Code
from .._policy.facts import Call, Fact
from .._text import duration, printable, some
from .listing import standing
from .peer import Peer
from .private import Notice, Waiting
from .subagents import Subagents
from .work import Ending, Permit, Work

PERIOD = 0.5
NOTICE_AFTER = 2.0
# A background shell may be a build that will end, or a dev server that never will.
PATIENCE_WITH_OWN_SHELLS = 120.0


class Watch:
    def __init__(self, peer: Peer, facts: Mapping[Work, Fact], subagents: Subagents) -> None:
        self._subagents = subagents
        self._peer = peer
        self._desk = peer.desk
        self._facts = facts
        self._timer: asyncio.TimerHandle | None = None
        self._told: set[str] = set()
        self._lines: dict[str, str] = {}
        self._wedged_since: dict[Permit, float] = {}

    def start(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(PERIOD, self._look)

    def _look(self) -> None:
        self._timer = None
        now = self._desk.clock.now()
        waiters = [permit for work in self._facts for permit in work.permits if not permit.held]
        self._tell(waiters, now)
        self._end_the_wedged(waiters, now)
        self._subagents.make_way()
        if self._facts or self._lines:
            self.start()

    def _tell(self, waiters: list[Permit], now: float) -> None:
        bursts: dict[str, list[Permit]] = {}
        for permit in waiters:
            bursts.setdefault(self._facts[permit.work].root, []).append(permit)
        self._told &= bursts.keys()
        lines = {}
        for root, burst in bursts.items():
            first = min(burst, key=lambda permit: permit.entry.arrived)
            if root not in self._told and now - first.entry.arrived < NOTICE_AFTER:
                continue
            what = printable(first.work.describe().label, 40)
            who = f"{what} waits" if len(burst) == 1 else f"{what} and {len(burst) - 1} more wait"
            lines[root] = f"{who} for {standing(self._desk, first)[1]}"
            if root not in self._told:
                self._told.add(root)
                notice = Notice(message=lines[root], warning=False, session=root)
                self._peer.notify("_host.notice", notice)
        if lines != self._lines:
            self._lines = lines
            self._peer.notify("_host.waiting", Waiting(lines=lines))

    def _end_the_wedged(self, waiters: list[Permit], now: float) -> None:
        shells = {w: f for w, f in self._facts.items() if isinstance(f, Call) and f.shell}
        earlier, self._wedged_since = self._wedged_since, {}
        for permit in waiters if shells else ():
            if permit.ending:
                continue
            root = self._facts[permit.work].root
            blockers = self._desk.blockers(permit.entry)
            if not blockers or any(w not in shells or shells[w].root != root for w in blockers):
                continue
            self._wedged_since[permit] = earlier.get(permit, now)
            if now - self._wedged_since[permit] >= PATIENCE_WITH_OWN_SHELLS:
                pools = [pool.name for pool in self._desk.ledger.blocked_by(permit.entry)]
                names = sorted(f"{shells[w].shell} (`{w.describe().label}`)" for w in blockers)
                message = (
                    f"waited {duration(PATIENCE_WITH_OWN_SHELLS * 1000)} for pool {some(pools)},"
                    f" which this session's own background shell {printable(some(names))} holds."
                    " Stop that shell or wait for it to finish, then try again."
                )
                self._desk.end(permit.work, Ending(Code.WEDGED, message))
                self._desk.dispatch()
