"""The pause in which a new sidecar hears of the last one's work before it grants any.

On a loaded machine, hundreds of clients take longer to come back than any fixed time that would
suit a few. So the pause lasts until older work has stopped arriving. New work does not lengthen
it, or a steady stream of that would never let it end.
"""

import time

from .._scheduler import Scheduler, events
from .._timing import recovery_pause

# The longest pause, as a multiple of the shortest. Without a bound, a client whose clock is behind
# could keep the pause going for ever, since all its new work would look old.
_LONGEST = 30


class RecoveryPause:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._first_new_ticket = self._until = self._latest = 0.0

    def begin(self) -> None:
        self._first_new_ticket = time.time() * 1000
        self._latest = self._scheduler.clock.now() + _LONGEST * recovery_pause()
        self._scheduler.listen(self._hear)
        self._pause()

    def end(self) -> None:
        """Lengthen the pause no more."""
        self._until = 0.0

    def _hear(self, event: events.Event) -> None:
        if (
            isinstance(event, events.ARRIVALS)
            and event.stage.work.ticket < self._first_new_ticket
            and self._scheduler.clock.now() < min(self._until, self._latest)
        ):
            self._pause()

    def _pause(self) -> None:
        self._until = self._scheduler.clock.now() + recovery_pause()
        self._scheduler.pause(recovery_pause())
