"""What the model and the person are told. Only a command's kind is named, never its line."""

from collections.abc import Sequence

from ..._text import MARK, duration, printable, some
from ..costs import MB
from .job import Job

_ADVICE = "Try a smaller part of the work, or fewer workers if it has any, or look for a leak."


def stopped(job: Job) -> str:
    if job.stop and job.stop.free is not None:
        why = f"the machine had only {_size(job.stop.free)} of memory left"
    else:
        why = f"it passed machine.maxCommandMemory ({job.options.max_command_memory})"
    return f"{_name(job)} was stopped at a peak of {_peak(job)}, because {why}."


def stopped_by_hand(job: Job) -> str:
    return f"{MARK} {_name(job)} was stopped by the user."


def paused(job: Job) -> str:
    return f"{_name(job)} is paused at {_size(job.memory)}, until older commands free some memory."


def outgrew(job: Job) -> str:
    usual = f"usually takes {_size(job.cost)}, and " if job.usual and job.cost else ""
    return f"{_name(job)} {usual}has grown to {_peak(job)}, which passes {_room(job)}."


def crowding(leftovers: Sequence[Job], now: float) -> str:
    largest_first = sorted(leftovers, key=lambda job: -job.memory)
    names = [
        f"pid {job.tree.pid} ({_kind(job)}, {_size(job.memory)}, {_age(job, now)} old)"
        for job in largest_first
        if job.tree
    ]
    return f"Memory is held by what earlier commands left running: {some(names, 6)}."


def for_model(job: Job, *, has_outgrown: bool, leftovers: Sequence[Job], now: float) -> str:
    """One paragraph with all that has befallen the job."""
    parts = []
    if job.stop:
        parts += [stopped(job), "The cause was memory, and not a failure of its own work.", _ADVICE]
        parts += ["If you run it again, it starts alone."] * bool(job.kind)
    elif has_outgrown:
        parts += [outgrew(job), "It was not stopped.", _ADVICE]
    if job.paused_at and not job.stop:
        parts.append(
            f"{_name(job)} was paused for {duration(job.paused_for(now) * 1000)} while memory was"
            f" short, and peaked at {_peak(job)}. A timeout in it may come from that and not from"
            " its own work. Run fewer heavy commands at once."
        )
    if leftovers:
        parts += [crowding(leftovers, now), "End those of yours that you no longer need."]
    return " ".join([MARK, *parts])


def _name(job: Job) -> str:
    what = _kind(job) if job.kind else "A shell command"
    left = None if job.run.is_awaited else job.tree
    return f"{what} (left running, pid {left.pid})" if left else what


def _kind(job: Job) -> str:
    return f"`{printable(job.shown_kind)}`" if job.kind else "a shell command"


def _room(job: Job) -> str:
    if job.options.memory == "auto":
        return f"what is free above the reserve of {job.options.reserve}"
    return f"the budget of {job.options.memory}"


def _age(job: Job, now: float) -> str:
    return duration((now - job.run.started) * 1000)


def _peak(job: Job) -> str:
    return _size(job.peak)


def _size(size: float) -> str:
    return f"{size / MB:,.0f} MB"
