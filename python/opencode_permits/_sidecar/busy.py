"""Tells the next sidecar whether this one had work in hand, even if this one is killed.

Leases themselves are not stored, since their holders send them again. The next sidecar only
needs to know whether to wait for that.
"""

import structlog

from .._home import home
from .._scheduler import Alarm, Scheduler, events

log = structlog.get_logger()

# The file is removed only after a lull, or it would be written again for every lease.
_LULL = 0.25


class BusyMark:
    """A file that exists while the scheduler is busy."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._path = home() / "busy"
        self.is_set = self._path.exists()
        self._next_check: Alarm | None = None
        self._final = False
        scheduler.listen(self._hear)
        if self.is_set:
            self._check_soon()

    def leave_for_the_next(self) -> None:
        """Fix the mark as it is now. Stopping ends every lease, though the work runs on."""
        self._set(self._scheduler.busy)
        self._final = True

    def write(self) -> None:
        try:
            if self.is_set:
                self._path.touch()
            else:
                self._path.unlink(missing_ok=True)
        except OSError as error:
            log.warning("cannot mark the ledger as busy", cause=error.strerror)

    def _hear(self, event: events.Event) -> None:
        if isinstance(event, events.ARRIVALS):
            self._set(True)
            self._check_soon()

    def _check_soon(self) -> None:
        if self._next_check is None:
            self._next_check = self._scheduler.clock.call_later(_LULL, self._check)

    def _check(self) -> None:
        self._next_check = None
        if self._scheduler.busy:
            self._check_soon()
        elif not self._final:
            self._set(False)

    def _set(self, busy: bool) -> None:
        if busy != self.is_set:
            self.is_set = busy
            self.write()
