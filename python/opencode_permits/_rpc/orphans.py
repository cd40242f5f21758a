"""Keeps counting a command whose `run` wrapper was killed, until the command ends too."""

from contextlib import suppress

import psutil

from .._outcome import Outcome
from .._scheduler import Scheduler, Work

_CHECK = 0.2


class Process:
    """Made while the process runs, so that psutil can tell it from a later one with its pid."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._process: psutil.Process | None = None
        with suppress(psutil.Error):
            self._process = psutil.Process(pid)

    def is_running(self) -> bool:
        with suppress(psutil.Error):
            if self._process and self._process.is_running():
                return self._process.status() != psutil.STATUS_ZOMBIE
        return False

    def keep_counting(self, scheduler: Scheduler, work: Work) -> None:
        def renew() -> None:
            if self.is_running() and not work.outcome:
                scheduler.renew([work])
                scheduler.clock.call_later(_CHECK, renew)
            else:
                scheduler.end([work], Outcome(reclaimed="wrapper killed, command ended"))

        work.about = work.about._replace(note=f"wrapper gone, pid {self.pid} runs on")
        scheduler.refresh([work])
        renew()
