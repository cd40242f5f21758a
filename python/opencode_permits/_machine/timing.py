"""How long commands have yet to run, for people. No decision depends on it."""

from collections.abc import Iterable
from heapq import heappop, heappush
from math import inf
from statistics import median

from .._scheduler import Timing
from .expectations import Costs, Known
from .guard.job import Job
from .guard.rules import will_make_room
from .run import State

# A run has overrun an earlier one once it has taken this many times as long, and a second more.
_OVERRUN = 1.25
# A command that is due may end at any moment, but it has not ended yet.
_LEAST_LEFT = 0.5


def timing_of(known: Known | None, done: float | None, crowding: float) -> Timing | None:
    """`done` is how long the command would have run by now with the cores to itself.

    A kind's runs can differ widely, as when one test is run or all. So only those count that this
    one has not yet overrun.
    """
    if not (known and known.times):
        return None
    times, slowdown = known.times, crowding if known.usual.is_busy else 1
    lefts = [] if done is None else [t - done for t in times if done <= _OVERRUN * t + 1]
    return Timing(median(times), max(median(lefts) * slowdown, _LEAST_LEFT) if lefts else None)


def resumes_in(jobs: Iterable[Job], costs: Costs, crowding: float, now: float) -> dict[Job, float]:
    """For the paused ones of `jobs`, which come oldest first. Each takes an older one's place."""
    ends: list[float] = []
    seconds: dict[Job, float] = {}
    for job in jobs:
        if job.state is State.PAUSED:
            if not ends or inf in ends:
                break
            seconds[job] = max(min(heappop(ends), job.spare(now) - job.paused_for(now)), 0)
        if job in seconds or will_make_room(job, now):
            timing = timing_of(costs.of(job.name), job.run.cost.seconds, crowding)
            heappush(ends, seconds.get(job, 0) + (timing.left if timing and timing.left else inf))
    return seconds
