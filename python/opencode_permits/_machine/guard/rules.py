"""Which jobs are paused, and which is stopped. It is given the time, and signals nothing.

A pause costs only time, so it comes early: when jobs are about to pass their room. It frees
nothing, though, and so it is kept only while an older job runs whose end will make room.

A stop costs work, so it comes late, and only to a job that is itself the cause. To stop the largest
job whenever memory is short would be simpler, but that kills a healthy server for what a browser
took, and leaves the machine as short as it was.
"""

from collections.abc import Callable, Sequence
from math import inf

from ..costs import MB
from ..reading import Reading
from ..run import State
from .job import Job, Safe

Room = Callable[[Job], float]
"""The bytes that are left of a job's budget, or above its reserve. Negative once that is passed."""

# A job is paused when this many more seconds of its growth would not fit.
_LOOKAHEAD = 0.3
# Waiting for a job that is smaller than this would make no difference.
SMALL = 100 * MB
# An ordinary test or linter is smaller than this, and does not fill a machine by itself.
_WORTH_STOPPING = 250 * MB
# A command that has idled for this long during a pause may be waiting for a paused one.
_LONGEST_IDLE = 15.0
# Growth under this is noise in the measurement.
_NOISE = 20 * MB
# A job that takes this much more of a machine that is already under its floor is a runaway.
_RUNAWAY = 512 * MB
# The share of a fall in free memory that must be our jobs' for them to be its cause.
_BLAME = 0.75
# The share of the shortage that a job's end must make up, or else it would not help.
_HELP = 0.25


class Rules:
    def __init__(self) -> None:
        self._last_change = 0.0
        self._free_before: float | None = None

    def pause_and_resume(self, jobs: Sequence[Job], room: Room, now: float) -> None:
        """Set the state of each of `jobs`, which come oldest first."""
        self._end_long_pauses(jobs, now)
        promised, has_leader, is_blocked = 0.0, False, False
        for job in jobs:
            if job.state is State.STOPPING:
                has_leader = True
                continue
            wants = _wants(job, jobs)
            held = has_leader and job.may_pause and (is_blocked or promised + wants > room(job))
            if job.state is State.PAUSED and not held:
                job.resume(now)
                self._last_change = now
            elif job.state is State.RUNNING and held and job.is_growing and job.memory >= SMALL / 2:
                job.pause(now)
                self._last_change = now
            if job.state is State.PAUSED:
                is_blocked = True
            else:
                promised += wants
                has_leader |= will_make_room(job, now)

    def victim(self, jobs: Sequence[Job], reading: Reading) -> Job | None:
        """Call once for each sample. Returns a job to stop for want of free memory."""
        free, before, self._free_before = reading.free, self._free_before, reading.free
        for job in jobs:
            if free >= job.floor(reading):
                job.safe = Safe(free, job.peak)
            elif job.safe is None:
                # It is new. If the machine was short before it began, no fall is its doing.
                was_safe = before is not None and before >= job.floor(reading)
                job.safe = Safe(before if before and was_safe else inf, 0)
        if before is None:
            return None
        # One reading can be a blip, so the last must have been under the floor too.
        short = [job for job in jobs if max(free, before) < job.floor(reading)]
        grown = [job for job in short if _grown(job) >= _NOISE]
        causes = [job for job in grown if _is_cause(job, grown, reading)]
        return max(causes, key=lambda job: job.over_cost, default=None)

    def _end_long_pauses(self, jobs: Sequence[Job], now: float) -> None:
        paused = [job for job in jobs if job.state is State.PAUSED]
        for job in paused:
            job.may_pause &= job.paused_for(now) < job.spare(now)
        # An idle call may be waiting for a paused job, so those are resumed one by one.
        for job in jobs if paused else ():
            idle_for = min(job.run.idle_for(now), now - self._last_change)
            is_running = job.state is State.RUNNING and job.tree and job.run.is_awaited
            if is_running and idle_for >= min(job.spare(now), _LONGEST_IDLE):
                paused[0].may_pause = False


def margin(jobs: Sequence[Job], room: Room, reading: Reading, now: float) -> float:
    """How much more memory can be taken before a rule may apply."""
    margins = [min(reading.free - job.floor(reading), job.most - job.memory) for job in jobs]
    if len(active := [job for job in jobs if not job.is_leftover(now)]) > 1:
        margins += map(room, active)
    return min(margins, default=inf)


def _wants(job: Job, jobs: Sequence[Job]) -> float:
    """The memory that it is about to take, or would if it went on."""
    if job.state is State.PAUSED:
        # It will probably grow as large as the others of its kind have.
        peaks = (each.peak for each in jobs if job.kind and each.name == job.name)
        return max(max([job.cost, *peaks]) - job.memory, SMALL)
    soon = job.rate * _LOOKAHEAD if job.is_growing else 0
    # One that is still under its cost will most likely level off there.
    return min(soon, max(job.cost - job.memory, 0)) if job.memory < 1.1 * job.cost else soon


def will_make_room(job: Job, now: float) -> bool:
    return not job.is_leftover(now) and (job.memory >= SMALL or job.is_growing)


def _grown(job: Job) -> float:
    return max(job.memory - job.safe.memory, 0) if job.safe else 0


def _is_cause(job: Job, grown: Sequence[Job], reading: Reading) -> bool:
    """`grown` are all the jobs that have grown since the machine was last above the floor."""
    if job.safe is None or job.stop or job.memory < SMALL:
        return False
    is_our_doing = sum(map(_grown, grown)) >= _BLAME * (job.safe.free - reading.free)
    if job.memory < max(_WORTH_STOPPING, _HELP * (job.floor(reading) - reading.free)):
        # Many small jobs can fill a machine together.
        return is_our_doing and sum(each.memory for each in grown) >= 2 * _RUNAWAY
    is_unusual = job.is_rising and (job.usual is None or job.over_cost > 0)
    return is_our_doing or (is_unusual and _grown(job) >= min(_RUNAWAY, reading.free))
