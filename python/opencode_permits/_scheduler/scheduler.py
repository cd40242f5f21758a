"""The ledger's keeper: gives it the time, and wakes whoever its decisions concern.

Theory of operation: every method that changes anything ends in `_dispatch`, which is the only
place where permits are granted, but for one that is `force`d past its limits. A change that is
made during another, as when an owner hears that one work has ended and ends the rest, joins that
other change: they are dispatched once, together.
"""

import asyncio
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial, wraps
from typing import Concatenate, ParamSpec, TypeVar

import structlog

from .._errors import Code
from .._ledger import Claims, Ledger, Pool, PoolKey, Rank, Room
from .._outcome import LAPSED, RELEASED, Outcome
from . import events, pausing, ranks, sharing, wording
from .clock import Alarm, Clock
from .cycles import Cycles
from .lending import Lending
from .order import Marks, Order
from .work import Priority, Stage, Wait, Work

log = structlog.get_logger()

_CYCLE_CHECK = 0.5
_BETWEEN_REMEDIES = 0.02
# A release that its holder has sent already should not lose the race with a timeout of zero.
_SHORTEST_TIMEOUT = 0.05
_UNRANKED = Rank(0, 0, 0)

P = ParamSpec("P")
R = TypeVar("R")


def _change(
    method: Callable[Concatenate["Scheduler", P], R],
) -> Callable[Concatenate["Scheduler", P], R]:
    @wraps(method)
    def then_dispatch(self: "Scheduler", /, *args: P.args, **kwargs: P.kwargs) -> R:
        if self._changing:
            return method(self, *args, **kwargs)
        self._changing = True
        try:
            return method(self, *args, **kwargs)
        finally:
            try:
                self._dispatch()
            finally:
                self._changing = False

    return then_dispatch


class Scheduler:
    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self._ledger: Ledger[Stage] = Ledger()
        self._lending = Lending()
        self._order = Order(self._ledger, self._lending)
        self._cycles = Cycles(self._ledger, self._lending)
        self._rooms: dict[object, Mapping[PoolKey, Room]] = {}
        self._listeners: list[events.Listener] = []
        self._server: sharing.Server
        self._changing = False
        self._is_paused: Callable[[Work], bool] | None = None
        self._next_dispatch: Alarm | None = None
        self._next_cycle_check: Alarm | None = None
        # So that a key from before a restart cannot name a different lease after it.
        self._epoch = secrets.token_hex(2)[:3]

    # Reading

    @property
    def pools(self) -> Mapping[str, Pool[Stage]]:
        return self._ledger.pools

    @property
    def stages(self) -> Iterable[Stage]:
        return self._ledger.entries.values()

    @property
    def overrides(self) -> Mapping[str, int]:
        return self._ledger.overrides

    @property
    def rooms(self) -> Mapping[PoolKey, Room]:
        return self._ledger.rooms

    @property
    def marks(self) -> Marks:
        return self._order.marks

    @property
    def busy(self) -> bool:
        """While it is paused, the last sidecar's holders may not have come back yet."""
        return bool(self._ledger.entries) or self._ledger.paused_until is not None

    @property
    def paused(self) -> bool:
        return self._ledger.paused_until is not None

    def is_paused(self, work: Work) -> bool:
        return self._is_paused is not None and self._is_paused(work)

    def ancestors(self, work: Work) -> list[Work]:
        return self._lending.ancestors(work)

    def priority_of(self, work: Work) -> Priority:
        return ranks.priority_of(work, self._lending)

    def blocked_by(self, waiter: Stage) -> list[Pool[Stage]]:
        if waiter.withheld:
            return sharing.blocked_by(self._ledger.pools_of(waiter))
        return self._ledger.blocked_by(waiter)

    def key(self, stage: Stage) -> str:
        return f"{self._epoch}{stage.serial:x}"

    def listen(self, listener: events.Listener) -> None:
        self._listeners.append(listener)

    def share_through(self, server: sharing.Server) -> None:
        """Call before any work claims a shared pool."""
        self._server = server

    # Admitting work

    @contextmanager
    def admitting(self, work: Work, *, waited: float = 0) -> Iterator[None]:
        """Work takes its stages in here. If that fails, it gives back what it had so far."""
        work.arrived = self.clock.now() - waited
        self._lending.add(work)
        try:
            yield
            work.admitted = True
        except BaseException:
            self.end([work])
            raise

    async def take(self, work: Work, wants: Callable[[], Claims]) -> Stage:
        """Queue, and return when granted. Raises RpcError if the work ends first."""
        stage = self.ask(work, wants, held=work.already_running)
        await self.wait(work, stage)
        return stage

    async def take_pools(
        self,
        work: Work,
        shared: Callable[[], Claims],
        local: Callable[[], Claims],
        *,
        if_queued: Callable[[], object] = lambda: None,
    ) -> list[Stage]:
        """Take shared pools and then local ones, so that none here lies idle for another machine.

        Returns the stages. There are none if the work may not start after all: ask again.
        """
        stages = [self.ask(work, shared, held=work.already_running)] if shared() else []
        if stages:
            if_queued()
            stages[0].is_provisional = True
            await self.wait(work, stages[0])
        # An edit to the options may yet give it shared claims, and those must not go uncounted.
        wants = local if stages else lambda: shared() + local()
        stages.append(last := self.ask(work, wants, held=work.already_running))
        last.is_provisional = True
        if last.waiting:
            if_queued()
        await self.wait(work, last)
        if not last.waited or await self.may_start(stages):
            return stages
        self.give_back(stages)
        return []

    async def may_start(self, stages: list[Stage]) -> bool:
        """Ask after a wait, since the shared grant among `stages` may have gone stale meanwhile."""
        if any(stage.outcome is pausing.START_AGAIN for stage in stages):
            return False
        return stages[0].work.already_running or await self._server.may_start(stages[0])

    @_change
    def count_turn(self, waiter: Stage) -> None:
        """It is let past its pools with no grant, which uses up its session's turn all the same."""
        self._order.granted(waiter)

    @_change
    def give_back(self, stages: Iterable[Stage]) -> None:
        for stage in stages:
            self.drop(stage)

    @_change
    def ask(self, work: Work, wants: Callable[[], Claims], *, held: bool = False) -> Stage:
        if work.outcome:
            raise work.outcome.error()
        wanted, now = wants(), self.clock.now()
        claims = self._claims(work, wanted, held=held)
        stage = Stage(claims, _UNRANKED, work.ttl, work, wants, wanted, queued=now)
        stage.claims = sharing.divide(stage, claims, held=held)
        stage.withheld = bool(stage.shared) and not stage.cleared
        stage.rank = self._order.rank(stage, claims, held=held)
        self._ledger.add(stage, now=now, held=held)
        work.stages.append(stage)
        if stage.shared:
            self._server.changed(stage)
        self._tell(events.Counted(stage) if held else events.Queued(stage))
        if held:
            self._amend_descendants(work)
        return stage

    async def wait(self, work: Work, stage: Stage, *, timed: bool = True) -> None:
        """Return once `stage` is granted. Unless it is `timed`, the work's timeout stands still."""
        if stage.waiting and not work.outcome:
            began = self.clock.now()
            wait = work.wait = Wait(work, stage, asyncio.get_running_loop().create_future(), timed)
            stage.waits.append(wait)
            stage.waited = True
            self._set_timeout(wait)
            await wait.over
            if not timed:
                work.arrived += self.clock.now() - began
        # Checked after waking too: a release may have come between the grant and this line.
        if (outcome := work.outcome or stage.outcome) and outcome is not pausing.START_AGAIN:
            raise outcome.error()

    # Changing it

    @_change
    def clear(self, stages: Iterable[Stage]) -> None:
        """The server has granted these stages their shared claims, as those now are."""
        for stage in stages:
            if stage.waiting:
                stage.cleared = True
                self._amend(stage)

    @_change
    def allow(self, work: Work) -> None:
        """Let it start now, past every limit. It is counted, here and in the stages to come."""
        work.allowed = work.already_running = True
        if work.wait:
            self.force(work.wait.stage)

    @_change
    def force(self, waiter: Stage) -> None:
        """Grant it now, whether or not it fits."""
        self._ledger.force(waiter, now=self.clock.now())
        self._order.granted(waiter)
        self._amend(waiter)
        self._announce_grant(waiter)

    @_change
    def drop(self, stage: Stage, outcome: Outcome = RELEASED) -> None:
        """Give back one stage. The work goes on."""
        if stage.outcome:
            return
        stage.outcome = outcome
        self._ledger.release(stage)
        self._order.dropped(stage)
        stage.work.stages.remove(stage)
        if stage.shared:
            self._server.changed(stage)
        self._wake(stage.waits)
        self._tell(events.Dropped(stage))
        self._amend_descendants(stage.work)

    @_change
    def end(self, works: Iterable[Work], outcome: Outcome = RELEASED) -> None:
        """A work's outcome is written once. No permit passes from one of `works` to another."""
        for work in list(works):
            if work.outcome:
                continue
            work.outcome = outcome
            held = [claim.pool for claim in work.held_claims()]
            for stage in list(work.stages):
                self.drop(stage, outcome)
            self._wake([work.wait] if work.wait else [])
            self._lending.remove(work)
            self._tell(events.Ended(work, outcome, held))
            work.owner.ended(work, outcome)

    @_change
    def renew(self, works: Iterable[Work]) -> None:
        now = self.clock.now()
        for work in works:
            for stage in work.stages:
                self._ledger.renew(stage, now=now, ttl=work.ttl)

    @_change
    def refresh(self, works: Iterable[Work]) -> None:
        """Look again at what each work wants and at its timeout, since they may have changed."""
        for work in works:
            for stage in work.stages:
                stage.wanted = stage.wants()
                self._amend(stage)
            if work.wait:
                self._set_timeout(work.wait)
            self._amend_descendants(work)
            self._tell(events.Changed(work))

    @_change
    def set_rooms(
        self, source: object, rooms: Mapping[PoolKey, Room], refresh: Iterable[Work] = ()
    ) -> None:
        """Replace what one source says of pools' own limits. Where several speak, all must hold.

        Work whose claims change with these limits is refreshed in the same change.
        """
        before, self._rooms[source] = self._rooms.get(source, {}), rooms
        for pool in {*before, *rooms}:
            room = _tightest([said[pool] for said in self._rooms.values() if pool in said])
            if self._ledger.set_room(pool, room):
                self._tell(events.LimitMoved(pool))
        self.refresh(refresh)

    def set_server_limits(
        self, source: object, limits: Mapping[PoolKey, sharing.ServerLimit]
    ) -> None:
        """Replace what one link has heard of shared pools. Only the search for cycles uses it."""
        if limits != self._cycles.server_limits.get(source, {}):
            self._cycles.server_limits[source] = limits
            if self._lending.anything_nested:
                self._watch_for_cycles()

    @_change
    def override(self, limits: Mapping[str, int]) -> None:
        """Replace all the limits that a person has set."""
        for pool in {*self.overrides, *limits}:
            if limits.get(pool) != self.overrides.get(pool):
                self._ledger.override(pool, limits.get(pool))
                self._tell(events.LimitMoved(pool))

    @_change
    def pause_new_work(self, is_paused: Callable[[Work], bool] | None) -> None:
        """The waiters for which `is_paused` is true stand aside, until it is replaced by None."""
        if is_paused == self._is_paused:
            return
        self._is_paused = is_paused
        self.set_rooms(pausing.PAUSE, pausing.ROOMS if is_paused else {})
        for waiter in [stage for stage in self.stages if stage.waiting]:
            if is_paused and is_paused(waiter.work) and pausing.has_pools_in_hand(waiter):
                self.drop(waiter, pausing.START_AGAIN)
            else:
                self._amend(waiter)

    @_change
    def pause(self, seconds: float) -> None:
        self._ledger.pause(self.clock.now() + seconds)

    def _dispatch(self) -> None:
        now = self.clock.now()
        # Before any grant, so that no permit goes to the other waiters of a frozen client.
        while lease := self._ledger.lapsed(now):
            self.end([lease.work], LAPSED)
        for stage in self._ledger.grant(now):
            self._order.granted(stage)
            self._announce_grant(stage)

        # An alarm that is too early costs one idle dispatch, which is less than moving it would.
        deadline, alarm = self._ledger.next_deadline(), self._next_dispatch
        if deadline is None or alarm is None or deadline < alarm.when:
            self.clock.cancel(alarm)
            self._next_dispatch = (
                None if deadline is None else self.clock.call_at(deadline, self._due)
            )

    def _announce_grant(self, stage: Stage) -> None:
        self._wake(stage.waits)
        self._tell(events.Granted(stage, waited=self.clock.now() - stage.queued))
        self._amend_descendants(stage.work)

    @_change
    def _due(self) -> None:
        self._next_dispatch = None

    def _claims(self, work: Work, wanted: Claims, *, held: bool) -> Claims:
        if not held and self.is_paused(work):
            return pausing.CLAIMS
        return self._lending.resolve(work, wanted)

    def _amend(self, stage: Stage) -> None:
        was_shared = bool(stage.shared)
        claims = self._claims(stage.work, stage.wanted, held=stage.held)
        claims = sharing.divide(stage, claims, held=stage.held)
        rank = self._order.rank(stage, claims, held=False) if stage.waiting else stage.rank
        self._ledger.amend(stage, claims, rank, withheld=bool(stage.shared) and not stage.cleared)
        if was_shared or stage.shared:
            self._server.changed(stage)

    def _amend_descendants(self, work: Work) -> None:
        """What they can borrow, and their rank, depend on what `work` holds."""
        for descendant in self._lending.descendants(work):
            for stage in descendant.stages:
                self._amend(stage)

    def _wake(self, waits: list[Wait]) -> None:
        for wait in list(waits):
            wait.stage.waits.remove(wait)
            wait.work.wait = None
            self.clock.cancel(wait.alarm)
            if not wait.over.done():  # its task is cancelled when the sidecar stops
                wait.over.set_result(None)

    def _set_timeout(self, wait: Wait) -> None:
        self.clock.cancel(wait.alarm)
        if wait.timed and (timeout := wait.work.timeout):
            when = max(wait.work.arrived + timeout, self.clock.now() + _SHORTEST_TIMEOUT)
            wait.alarm = self.clock.call_at(when, partial(self._time_out, wait, timeout))

    def _time_out(self, wait: Wait, timeout: float) -> None:
        message = wording.timed_out(timeout, self.blocked_by(wait.stage))
        self.end([wait.work], Outcome(Code.TIMED_OUT, message))

    def _watch_for_cycles(self, delay: float = _CYCLE_CHECK) -> None:
        if self._next_cycle_check is None:
            self._next_cycle_check = self.clock.call_later(delay, self._break_cycles)

    def _break_cycles(self) -> None:
        self._next_cycle_check = None
        if remedy := self._cycles.remedy(self.clock.now()):
            self._watch_for_cycles(_BETWEEN_REMEDIES)
            self.drop(*remedy)
        elif self._cycles.found:
            self._watch_for_cycles()

    def _tell(self, event: events.Event) -> None:
        if self._lending.anything_nested:
            self._watch_for_cycles()
        for listener in self._listeners:
            try:
                listener(event)
            except Exception:  # no grant may depend on a listener
                log.exception("a listener failed")


def _tightest(rooms: list[Room]) -> Room:
    return Room(
        limit=min((room.limit for room in rooms if room.limit), default=0),
        spent=sum(room.spent for room in rooms),
        ceiling=min((room.ceiling for room in rooms if room.ceiling is not None), default=None),
        note=next((room.note for room in rooms if room.note), None),
        opens_at=max((room.opens_at for room in rooms if room.opens_at), default=None),
    )
