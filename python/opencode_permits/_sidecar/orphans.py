"""Keeps counting a command whose `run` wrapper was killed, until the command ends too."""

import asyncio
from contextlib import suppress

import psutil

from .desk import Desk
from .work import Work


class Command:
    """A process and its descendants. psutil knows a reused pid from the process it once named."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._processes: set[psutil.Process] = set()
        with suppress(psutil.Error):
            self._processes.add(psutil.Process(pid))

    def is_running(self) -> bool:
        alive: set[psutil.Process] = set()
        for process in self._processes:
            with suppress(psutil.Error):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.update([process], process.children())
        self._processes = alive
        return bool(alive)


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
