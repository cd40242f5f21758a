"""What earlier commands have left running, such as dev servers. A person may have one stopped."""

from ..._scheduler import Clock
from ..system.source import Source
from . import notes
from .job import Job
from .keeper import GRACE, Guard
from .telling import Audience


class Leftovers:
    def __init__(self, guard: Guard, clock: Clock, source: Source, audience: Audience) -> None:
        self._guard = guard
        self._clock = clock
        self._source = source
        self._audience = audience

    def by_pid(self) -> dict[int, Job]:
        """The largest first."""
        jobs = sorted(self._guard.jobs.values(), key=lambda job: -job.memory)
        return {
            job.tree.pid: job for job in jobs if job.is_left and job.tree and job.tree.processes
        }

    def stop(self, job: Job) -> None:
        """Unlike a stop by the guard, it says nothing of the kind, so nothing is learnt from it."""
        self._audience.note(job.session, job.id, notes.stopped_by_hand(job))
        self._guard.let_run(job)  # A paused process would not act on TERM.
        self._end(job, by_force=False)
        self._clock.call_later(GRACE, lambda: self._end(job, by_force=True))

    def _end(self, job: Job, *, by_force: bool) -> None:
        if job.tree:
            self._source.signals.end(job.tree.processes, by_force=by_force)
