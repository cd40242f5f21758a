"""Fails a call that has long waited only for its own session's background shells.

A background shell may be a build that will end, or a dev server that never will. In the second
case only the agent that started it can stop it, and that agent is the one who waits.
"""

from collections.abc import Iterable, Mapping
from functools import cache

from .._errors import Code
from .._facts import Call, Fact
from .._ledger import Pool
from .._outcome import Outcome
from .._scheduler import Alarm, Scheduler, Stage, Work
from .._text import duration, printable, some

PATIENCE = 120.0
_CHECK = 1.0


class BackgroundShells:
    def __init__(self, scheduler: Scheduler, facts: Mapping[Work, Fact]) -> None:
        self._scheduler = scheduler
        self._facts = facts
        self._next_check: Alarm | None = None
        self._blocked_since: dict[Stage, float] = {}

    def watch(self) -> None:
        """Call when a call has left a shell running."""
        if self._next_check is None:
            self._next_check = self._scheduler.clock.call_later(_CHECK, self._check)

    def _check(self) -> None:
        self._next_check = None
        now = self._scheduler.clock.now()
        shells = {w: f.shell for w, f in self._facts.items() if isinstance(f, Call) and f.shell}
        roots = {work.about.root for work in shells}
        waiters = [s for w in self._facts if w.about.root in roots for s in w.stages if s.waiting]
        earlier, self._blocked_since = self._blocked_since, {}

        @cache  # most waiters are stuck at the same few pools
        def own_shells_behind(pools: tuple[Pool[Stage], ...], root: str | None) -> set[Work]:
            if any(pool.key.shared and pool.used < pool.limit for pool in pools):
                return set()  # another machine has a part of it, and will give that back
            blockers = self._blockers(pools, set())
            return (
                blockers if all(w in shells and w.about.root == root for w in blockers) else set()
            )

        for waiter in filter(lambda stage: stage.waiting, waiters):  # a failure may grant others
            pools = tuple(self._scheduler.blocked_by(waiter))
            if all(pool.key.gives_way for pool in pools):
                continue  # These pools let a waiter through in the end, so it need not fail.
            if blockers := own_shells_behind(pools, waiter.work.about.root):
                self._blocked_since[waiter] = earlier.get(waiter, now)
                if now - self._blocked_since[waiter] >= PATIENCE:
                    self._fail(waiter, [f"{shells[w]} (`{w.about.label}`)" for w in blockers])
                    own_shells_behind.cache_clear()
        if shells:
            self.watch()

    def _blockers(self, pools: Iterable[Pool[Stage]], seen: set[Pool[Stage]]) -> set[Work]:
        """The holders of `pools`, and those that the waiters seated in them are stuck behind."""
        found: set[Work] = set()
        for pool in pools:
            if pool not in seen:
                seen.add(pool)
                found.update(lease.work for lease in pool.holders())
                for earlier in filter(pool.has_seat, pool.line()):
                    found |= self._blockers(self._scheduler.blocked_by(earlier), seen)
        return found

    def _fail(self, waiter: Stage, shells: list[str]) -> None:
        pools: list[str] = [pool.key for pool in self._scheduler.blocked_by(waiter)]
        message = (
            f"waited {duration(PATIENCE * 1000)} for pool {some(pools)}, which this session's own"
            f" background shell {printable(some(sorted(shells)))} holds."
            " Stop that shell or wait for it to finish, then try again."
        )
        self._scheduler.end([waiter.work], Outcome(Code.WEDGED, message))
