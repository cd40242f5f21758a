"""Whether a process of this machine still runs."""

from contextlib import suppress

import psutil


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
