"""Keeps counting a command whose `run` wrapper was killed, until the command ends too."""

import asyncio
from contextlib import suppress

import psutil

from .desk import Desk
from .work import Work


class Command:
    """psutil knows a reused pid from the process that it once named."""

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


def adopt(desk: Desk, work: Work, command: Command) -> None:
    about = work.describe()._replace(note=f"wrapper gone, pid {command.pid} runs on")
    work.describe = lambda: about

    def renew() -> None:
        if work.ending:
            return
        if command.is_running():
            desk.renew(work)
            asyncio.get_running_loop().call_later(0.2, renew)
        else:
            desk.end(work, reclaimed="wrapper killed, command ended")
            desk.dispatch()

    renew()
