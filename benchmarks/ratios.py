"""How two times are compared."""

from math import exp, log, sqrt
from statistics import geometric_mean, mean, median, stdev


def against(ours, theirs, goal, unit="ms"):
    """By medians, for thousands of short samples or a goal that is far off."""
    a, b = median(ours), median(theirs)
    scale = {"ms": 1e3, "s": 1}[unit]
    return f"{a * scale:.3f} {unit} against {b * scale:.3f} {unit}: {a / b:.2f}x (goal: {goal})"


def in_pairs(ours, theirs, count, *, theirs_first=False):
    """What each side returns, run back to back. Each goes first in every other pair."""
    for n in range(count):
        step = -1 if (n + theirs_first) % 2 else 1
        yield [side() for side in (ours, theirs)[::step]][::step]


def pair_by_pair(pairs, goal, unit="s"):
    """For sides that take seconds of CPU-bound work to measure.

    A shared machine's speed can halve from one minute to the next, which moves a median of such
    times by more than the goal allows. The two times of a pair have much the same machine.
    """
    pairs = list(pairs)
    logs = [log(ours / theirs) for ours, theirs in pairs]
    ratio = exp(mean(logs))
    margin = 2 * ratio * stdev(logs) / sqrt(len(logs))
    ours, theirs = map(geometric_mean, zip(*pairs, strict=True))
    times = f"{ours:.2f} {unit} against {theirs:.2f} {unit}"
    return f"{times}: {ratio:.3f}x ± {margin:.3f} (goal: {goal})"
