"""Has requests wait in their server's line, and tells the line and people what becomes of them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

from ..._facts import Reply, Request
from ..._ledger import Claim, PoolKey, Room
from ..._outcome import Outcome
from ..._pools import LocalTurn, Requests, is_within
from ..._recent import Recent
from ..._scheduler import Alarm, Priority, Scheduler, Work
from ..._store.store import Store
from ..._store.tallies import Tally
from ..claims import Rule, Server
from ..tokens import counts_cached, tokens_in
from . import wording
from .cuts import Cuts
from .discovery import Discovery, Served
from .line import Line, Obstacle
from .loaded import Kind, Loaded
from .model import CacheUse, Ending, Model
from .visit import Visit

# Places, turns and tests all run out by time, so a line with waiters is looked at this often.
_TICK = 0.1
# A look takes longer in a line that is longer than this, so there it is taken less often.
_SHORT_LINE = 30
_NO_ROOM = re.compile(
    r"cannot load.{0,80}memory|(more system|not enough) memory|insufficient system resources", re.I
)


@dataclass(eq=False)
class _Ticket:
    visit: Visit
    line: Line
    served: Served
    warn: Callable[[str], None]
    reply: Reply | None = None

    @property
    def model(self) -> Model:
        return self.line.models[self.visit.model]

    @property
    def key(self) -> str:
        return f"{self.served.provider}/{self.served.model}"


class LocalServers:
    def __init__(self, scheduler: Scheduler, store: Store) -> None:
        self._discovery = Discovery(scheduler, store, self._heard_from)
        self._scheduler = scheduler
        self._clock = scheduler.clock
        self._store = store
        self._lines: dict[str | None, Line] = defaultdict(Line)
        self._tickets: dict[Work, _Ticket] = {}
        self._waiting: dict[Visit, Work] = {}
        # Requests that went on before their server had said what it is.
        self._unknown: dict[Work, tuple[Request, Callable[[str], None]]] = {}
        self._next_look: Alarm | None = None
        self._models: Recent[str, Model] = Recent()
        self._cache_use: dict[str, CacheUse] = defaultdict(CacheUse)
        self._swaps: Counter[str] = Counter()
        self._cuts = Cuts()

    async def wait(
        self, work: Work, request: Request, rules: list[Rule], warn: Callable[[str], None]
    ) -> None:
        """Ask the request's server what it has loaded, and return when the request's turn comes."""
        for line in self._lines.values():
            for ancestor in request.lineage[:-1]:
                line.give_up(ancestor)
        if not (asking := [rule for rule in rules if rule.asks_server]):
            return
        local_only = all(rule.catch_all for rule in asking)
        trouble = await self._discovery.follow(work, request, local_only=local_only)
        if trouble and not local_only:
            warn(
                f'"auto" cannot tell what {request.provider} has loaded, so it admits one'
                f" request at a time ({trouble})"
            )
        if found := self._discovery.found_for(work):
            ticket = self._join(work, request, *found, warn)
            if not work.already_running and _keeps_a_line(rules):
                await self._wait_in_line(work, ticket)
            self._let_in(ticket)  # unless the line has, since a person may start it by hand
        elif not work.outcome:
            self._unknown[work] = request, warn
        await self._discovery.sending(work)

    def options_changed(self, work: Work, rules: list[Rule]) -> None:
        ticket = self._tickets.get(work)
        if ticket and ticket.visit in self._waiting and work.wait and not _keeps_a_line(rules):
            self._let_in(ticket)
            self._scheduler.force(work.wait.stage)

    def server_of(self, work: Work, *, shared: bool) -> Server | None:
        """Other machines are not in our line, so for them only a size that is stated will do."""
        found = self._discovery.found_for(work)
        if shared and found and not found[1].capacity:
            return None
        return self._discovery.server_of(work)

    def overflowed(self, work: Work) -> bool:
        return self._discovery.overflowed(work)

    def sent(self, work: Work) -> None:
        if ticket := self._tickets.get(work):
            ticket.model.send(ticket.visit, self._clock.now())

    def answering(self, work: Work) -> None:
        ticket = self._tickets.get(work)
        if ticket and ticket.visit.sent is not None and ticket.visit.answered is None:
            ticket.line.answer(ticket.visit, self._clock.now())
            if ticket.model.must_load:
                self._discovery.ask_again(work)
            self._move_on()

    def replied(self, work: Work, reply: Reply) -> None:
        """Call before the work is ended."""
        if ticket := self._tickets.get(work):
            ticket.reply = reply

    def ended(self, work: Work, outcome: Outcome) -> None:
        self._discovery.ended(work)
        self._unknown.pop(work, None)
        if (ticket := self._tickets.pop(work, None)) is None:
            return
        self._waiting.pop(ticket.visit, None)
        ending = _ending_of(ticket.reply or Reply(), outcome)
        if use := ticket.line.end(ticket.visit, ending, self._clock.now()):
            self._count(ticket.key, use)
            gains = ticket.model.gains_from_a_queue(ticket.visit, use)
            self._discovery.let_one_queue(ticket.served, gains)
        if (
            loaded := ticket.model.loaded
        ).kind is Kind.OLLAMA and ticket.visit.answered is not None:
            self._cuts.answered(ticket.visit, ending.prompt, work.about.project, ticket.warn)
            self._cuts.check(loaded.model, loaded.cuts_at)
        self._move_on()

    def notes(self) -> dict[str, str]:
        learnt = {
            Requests(key): wording.learnt(model, self._cache_use[key], self._swaps[key])
            for key, model in self._models.items()
        }
        return {pool: note for pool, note in learnt.items() if note} | self._discovery.notes()

    def forget(self, name: str) -> None:
        self._discovery.forget(name)
        for key, model in self._models.items():
            if is_within(Requests(key), name) or is_within(LocalTurn(key), name):
                model.forget()
                for line in self._lines.values():
                    if model in line.models.values():
                        line.swaps.forget(model.loaded.model)
        self._move_on()

    def _join(
        self,
        work: Work,
        request: Request,
        served: Served,
        loaded: Loaded,
        warn: Callable[[str], None],
    ) -> _Ticket:
        priority = self._scheduler.priority_of(work) - Priority.NORMAL
        size = ceil(tokens_in(request.text)), ceil(tokens_in(request.tools))
        visit = Visit(loaded.model, request.session, request.purpose, *size, self._clock.now())
        visit.priority, visit.prompted = priority, request.prompted
        visit.is_question = request.prompted and priority <= 0
        line = self._lines[served.url]
        line.join(visit)
        ticket = self._tickets[work] = _Ticket(visit, line, served, warn)
        self._models[ticket.key] = ticket.model
        return ticket

    async def _wait_in_line(self, work: Work, ticket: _Ticket) -> None:
        self._waiting[ticket.visit] = work
        is_long = len(ticket.model.waiting) > _SHORT_LINE
        if not (is_long and LocalTurn(ticket.key) in self._scheduler.rooms):
            self._move_on()
        if ticket.visit in self._waiting:
            # The pool is closed, and is there to show the wait wherever waits are shown.
            closed = (Claim(LocalTurn(ticket.key), None),)
            self._scheduler.drop(await self._scheduler.take(work, lambda: closed))
        if ticket.visit.is_question and ticket.model.slots:
            work.priority = Priority.HIGH  # so that it is first in line for a slot, too

    def _let_in(self, ticket: _Ticket) -> None:
        if ticket.visit in ticket.model.waiting:
            self._waiting.pop(ticket.visit, None)
            ticket.line.admit(ticket.visit, self._clock.now())

    def _move_on(self) -> None:
        for visit, work in self._waiting.items():
            visit.is_paused = self._scheduler.is_paused(work)
        tickets = {ticket.model: ticket for ticket in self._waiting_tickets()}
        for model, ticket in tickets.items():
            model.given = self._limit_set_for(ticket)
        lines, now = {ticket.line for ticket in tickets.values()}, self._clock.now()
        for work in [self._waiting.pop(visit) for line in lines for visit in line.admit_all(now)]:
            if work.wait:
                self._scheduler.force(work.wait.stage)
        rooms: dict[PoolKey, Room] = {}
        for key, ticket in {ticket.key: ticket for ticket in self._waiting_tickets()}.items():
            obstacle = ticket.line.obstacles.get(ticket.visit.model, Obstacle.NO_SLOT)
            rooms[LocalTurn(key)] = Room(ceiling=0, note=wording.obstacle(obstacle, ticket.model))
        self._scheduler.set_rooms(self, rooms)
        self._clock.cancel(self._next_look)
        tick = _TICK * max(len(self._waiting) / _SHORT_LINE, 1)
        self._next_look = self._clock.call_later(tick, self._move_on) if self._waiting else None

    def _waiting_tickets(self) -> list[_Ticket]:
        return [self._tickets[work] for work in self._waiting.values()]

    def _count(self, key: str, use: CacheUse) -> None:
        self._cache_use[key] = self._cache_use[key].plus(use)
        counts = {"read": use.prompt - use.cached, "cached": use.cached}
        self._store.add([Tally("server", key, reason=how, times=n) for how, n in counts.items()])

    def _limit_set_for(self, ticket: _Ticket) -> int | None:
        pools = LocalTurn(ticket.key), Requests(ticket.key), Requests(ticket.served.provider)
        overrides = self._scheduler.overrides
        return next((overrides[pool] for pool in pools if pool in overrides), None)

    def _heard_from(self, served: Served, loaded: Loaded) -> None:
        if swaps := self._lines[served.url].see(loaded, self._clock.now()):
            key = f"{served.provider}/{served.model}"
            self._swaps[key] += swaps
            self._store.add([Tally("server", key, reason="swap", times=swaps)])
        self._cuts.check(loaded.model, loaded.cuts_at)
        for work in list(self._unknown):
            if (found := self._discovery.found_for(work)) and found[0] == served:
                request, warn = self._unknown.pop(work)
                self._let_in(self._join(work, request, *found, warn))
        self._move_on()


def _keeps_a_line(rules: list[Rule]) -> bool:
    return any(rule.options.concurrency == "auto" for rule in rules)


def _ending_of(reply: Reply, outcome: Outcome) -> Ending:
    if reply.error is not None:
        no_room = reply.status == 507 or bool(_NO_ROOM.search(reply.error))
        return Ending(refused=True, no_room=no_room)
    prompt, cached, _ = outcome.usage or (0, 0, 0)
    return Ending(prompt, cached if counts_cached(reply.usage) else None, reply.calls_tools)
