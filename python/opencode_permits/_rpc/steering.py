"""Keeps in force what a person has set: limits, limits for a while, and the pause of new work.

Each change is stored before it takes effect, so one that cannot be stored changes nothing.
"""

from contextlib import suppress

from .._config.overrides import Temporary, TimedLimit, save_overrides, save_temporary
from .._errors import PermitsError
from .._pools import TURNS
from .._scheduler import Alarm, Scheduler, Work
from .project import Project

# The scheduler's clock stands still while a laptop sleeps, and a person's does not.
_LOOK_AT_THE_TIME = 10.0


class Steering:
    def __init__(self, scheduler: Scheduler) -> None:
        self.temporary = Temporary()
        self._scheduler = scheduler
        self._limits: dict[str, int] = {}
        self._next_look: Alarm | None = None

    def restore(self, limits: dict[str, int], temporary: Temporary) -> None:
        self._limits, self.temporary = limits, temporary
        self._apply()

    def limit(self, pool: str, limit: int | None, seconds: float | None = None) -> None:
        """None resets the pool. After `seconds`, it has whichever limit was set without them."""
        timed = {name: each for name, each in self.temporary.limits.items() if name != pool}
        if limit is not None and seconds:
            timed[pool] = TimedLimit(limit=limit, until=self._scheduler.clock.wall() + seconds)
        else:
            limits = {**self._limits, pool: limit}
            kept = {name: each for name, each in limits.items() if each is not None}
            save_overrides(kept)
            self._limits = kept
        self._change(limits=timed)

    def pause(self) -> None:
        self._change(paused_at=self.temporary.paused_at or self._scheduler.clock.wall())

    def resume(self) -> None:
        self._change(paused_at=None)

    def _change(self, **change: object) -> None:
        if (changed := self.temporary.model_copy(update=change)) != self.temporary:
            save_temporary(changed)
            self.temporary = changed
        self._apply()

    def _apply(self) -> None:
        scheduler = self._scheduler
        now = scheduler.clock.wall()
        if (current := self.temporary.at(now)) != self.temporary:
            self.temporary = current
            with suppress(PermitsError):  # The next sidecar would leave out what is over, too.
                save_temporary(current)
        scheduler.override(current.over(self._limits))
        scheduler.pause_new_work(self._waits_for_resume if current.paused_at else None)
        scheduler.clock.cancel(self._next_look)
        if current.limits:
            left = min(each.until for each in current.limits.values()) - now
            self._next_look = scheduler.clock.call_later(min(left, _LOOK_AT_THE_TIME), self._apply)

    def _waits_for_resume(self, work: Work) -> bool:
        """What a running process has started goes on, since that process could not end without it.

        An agent's own work is the exception: to pause it under `run` is the very purpose.
        """
        ancestors = self._scheduler.ancestors(work)
        if not isinstance(work.owner, Project):
            return not ancestors
        return all(map(_is_turn, ancestors)) and not work.owner.is_light(work)


def _is_turn(work: Work) -> bool:
    return any(claim.pool == TURNS for claim in work.held_claims())
