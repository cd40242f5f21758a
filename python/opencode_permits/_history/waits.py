"""Finds out which pools held each waiter up, and for how long.

The event of a grant cannot say: by then every pool has room. So waiters are looked at while they
wait, ten times a second, and the time until the next look is charged to the pools that were in
their way. Work that is granted before the first look is never looked at, and neither is a queue in
which nothing has moved.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from .._ledger import Pool
from .._pools import MACHINE_KINDS, MODEL_KINDS, parse
from .._scheduler import Alarm, Scheduler, Stage, Work

RESTART = "(restart)"
"""Stands for a pool while a new sidecar counts what is running, and grants nothing."""
PERIOD = 0.1
# A longer queue is gone over in turns, so that no look delays a grant.
_REVISITS_AT_ONCE = 100


class Cause(NamedTuple):
    pool: str
    """The pool's family, which is the name that history counts it under."""
    set_by: str
    """Who chose the limit. docs/cli.md lists the words."""
    limit: int


_RESTARTING = (Cause(RESTART, "sidecar", 0),)


class Waits:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._next_look: Alarm | None = None
        self._moved = False
        self._new: set[Stage] = set()
        self._to_revisit: list[Stage] = []
        # What holds each waiter up now. Waiters share these tuples, so a long queue costs little.
        self._causes: dict[Stage, tuple[Cause, ...]] = {}
        self._charged: dict[Stage, dict[Cause, float]] = {}
        self._followed: dict[Work, dict[Cause, float]] = {}

    @contextmanager
    def following(self, work: Work) -> Iterator[dict[Cause, float]]:
        """Adds up what each cause costs `work`, over all the stages that it waits for in here."""
        self._followed[work] = {}
        try:
            yield self._followed[work]
        finally:
            del self._followed[work]

    def queued(self, stage: Stage) -> None:
        self._new.add(stage)
        self._look_soon()

    def moved(self) -> None:
        if self._causes:
            self._moved = True
            self._look_soon()

    def over(self, stage: Stage) -> dict[Cause, float]:
        """The seconds that each cause has cost. Empty if the stage hardly waited, or not at all."""
        self._new.discard(stage)
        if stage not in self._causes:
            return {}
        now = self._scheduler.clock.now()
        self._charge(stage, now)
        del self._causes[stage]
        charged = self._charged.pop(stage)
        for work in (stage.work, *stage.work.parts):
            if (sums := self._followed.get(work)) is not None:
                sums |= {cause: sums.get(cause, 0) + seconds for cause, seconds in charged.items()}
        return charged if now - stage.queued >= PERIOD else {}

    def _look_soon(self) -> None:
        if self._next_look is None:
            self._next_look = self._scheduler.clock.call_later(PERIOD, self._look)

    def _look(self) -> None:
        self._next_look = None
        if self._moved and not self._to_revisit:
            self._to_revisit, self._moved = list(self._causes), False
        due = [stage for stage in self._to_revisit[-_REVISITS_AT_ONCE:] if stage.waiting]
        del self._to_revisit[-_REVISITS_AT_ONCE:]
        causes_in: Callable[..., tuple[Cause, ...]] = cache(_causes_in)
        now = self._scheduler.clock.now()
        for stage in [*due, *self._new]:
            causes = causes_in(*self._scheduler.blocked_by(stage))
            if self._causes.get(stage, causes) != causes:
                self._charge(stage, now)
            self._causes[stage] = causes
        self._new.clear()
        if self._to_revisit or self._moved:
            self._look_soon()

    def _charge(self, stage: Stage, now: float) -> None:
        """The present causes share equally the time that is not yet charged to any."""
        charged, causes = self._charged.setdefault(stage, {}), self._causes[stage]
        share = (now - stage.queued - sum(charged.values())) / len(causes)
        for cause in causes:
            # Moved to the end, so that a report gives the limit that held last.
            charged[cause] = charged.pop(cause, 0) + share


def _causes_in(*pools: Pool[Stage]) -> tuple[Cause, ...]:
    causes = (Cause(parse(pool.key).family, _set_by(pool), pool.limit) for pool in pools)
    return tuple(causes) or _RESTARTING


def _set_by(pool: Pool[Stage]) -> str:
    kind, room = parse(pool.key).kind, pool.room
    if kind in ("warm-up", "new-command", "lent"):
        return "sidecar"
    if kind in MODEL_KINDS and room.ceiling is not None:
        return "provider"
    if pool.override is not None:
        return "override"
    if kind in MACHINE_KINDS:
        return "machine"
    # A pool with no limit (0) holds requests up only while one is sent alone after an overflow.
    if kind in MODEL_KINDS and pool.limit in (room.limit, 0):
        return "provider"
    return "run" if kind == "turn" else "user"
