"""Keeps counting a command whose `run` wrapper was killed, until the command ends too."""

from typing import TYPE_CHECKING

from .._outcome import Outcome
from .._scheduler import Scheduler, Work

if TYPE_CHECKING:
    from .._sources.processes import Process

_CHECK = 0.2


def adopt(scheduler: Scheduler, work: Work, process: "Process") -> None:
    def renew() -> None:
        if process.is_running() and not work.outcome:
            scheduler.renew([work])
            scheduler.clock.call_later(_CHECK, renew)
        else:
            scheduler.end([work], Outcome(reclaimed="wrapper killed, command ended"))

    work.about = work.about._replace(note=f"wrapper gone, pid {process.pid} runs on")
    scheduler.refresh([work])
    renew()
