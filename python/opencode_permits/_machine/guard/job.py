"""One shell call's processes as the guard sees them, from their start until the last has gone."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._config.amounts import size_in_bytes
from ..._config.options import MachineOptions
from ..costs import MB, Cost
from ..names import Name
from ..reading import Reading
from ..run import Run, State
from ..trees import Tree

# In place of a timeout for what has none, so that no pause is endless.
_NO_TIMEOUT = 600.0
# What a command may take before it counts as over its cost, if its kind is new.
_GUESS = 400 * MB
_AUTO_FLOOR = 512 << 20
# In bytes a second. Slower growth is never paused.
_GROWING = 10 * MB
# The rate of growth is a mean over about this many seconds.
_SMOOTHING = 0.3
# A job is steady once its peak has not risen by this much for this long.
_RISE, _STEADY_AFTER = 5 * MB, 10.0


class Safe(NamedTuple):
    """How things stood when free memory was last seen above a job's floor."""

    free: float
    memory: float
    """The job's peak until then. A server that only rises and falls under that has not grown."""


class Stop(NamedTuple):
    at: float
    memory: float
    free: float | None
    """None if it was stopped for passing `maxCommandMemory`."""


@dataclass(eq=False, slots=True)
class Job:
    id: str
    name: Name
    session: str
    options: MachineOptions
    usual: Cost | None
    run: Run
    timeout: float | None = None
    missed_start: bool = False
    """It was running before we watched, so what it has at the first sample is no growth."""
    memory: float = 0
    """What its end would free."""
    peak: float = 0
    rate: float = 0
    """Its growth, in bytes a second."""
    safe: Safe | None = None
    paused_at: float = 0
    paused_before: float = 0
    may_pause: bool = True
    stop: Stop | None = None
    shown_kind: str = ""
    """Its kind as it may be logged."""
    _high: float = 0
    _rose_at: float = -math.inf
    _level: float = 0
    """Its memory when it was last steady."""
    _sampled: float = field(init=False)

    def __post_init__(self) -> None:
        self._sampled = self.run.began

    def sample(self, now: float) -> None:
        """Call when its run has been sampled."""
        tree = self.tree
        memory = tree.use.memory - tree.spared if tree else 0
        if self.missed_start and tree:
            self.missed_start, self.memory, self.safe = False, memory, Safe(math.inf, memory)
        if (elapsed := now - self._sampled) > 0:
            share = 1 - math.exp(-elapsed / _SMOOTHING)
            self.rate += share * (max(memory - self.memory, 0) / elapsed - self.rate)
            self._sampled = now
        self.memory, self.peak = memory, max(self.peak, memory)
        if memory > self._high + _RISE:
            self._high, self._rose_at = memory, now
        elif not self.is_rising:
            self._level = memory

    def pause(self, now: float) -> None:
        self.run.state, self.paused_at = State.PAUSED, now

    def resume(self, now: float) -> None:
        self.paused_before, self.run.state = self.paused_for(now), State.RUNNING

    def paused_for(self, now: float) -> float:
        """In all its life."""
        return self.paused_before + (now - self.paused_at if self.state is State.PAUSED else 0)

    def spare(self, now: float) -> float:
        """The total seconds for which it may be paused.

        No host lets a timeout be moved once it runs, and we cannot know how long a command needs.
        So it keeps two thirds of the time that it is not known to need, or more if its kind is new.
        """
        is_awaited = self.run.is_awaited
        timeout = self.timeout if self.timeout and is_awaited else _NO_TIMEOUT
        ran = now - self.run.started - self.paused_for(now) if is_awaited else 0
        needs = max(ran, self.usual.seconds if self.usual and is_awaited else 0)
        return max(timeout - needs, 0) / (3 if self.usual else 10)

    def is_leftover(self, now: float) -> bool:
        return self.run.is_leftover(self.usual, now)

    @property
    def kind(self) -> str | None:
        """None for a command that is listed as light."""
        return self.name.kind or None

    @property
    def state(self) -> State:
        return self.run.state

    @property
    def tree(self) -> Tree | None:
        return self.run.tree

    @property
    def is_left(self) -> bool:
        """Its call has returned, and a sample since then has shown that it runs on."""
        return self.run.in_background or self.run.is_over_by(self._sampled)

    @property
    def is_growing(self) -> bool:
        return self.rate >= _GROWING

    @property
    def is_rising(self) -> bool:
        """Unlike `is_growing`, this holds for a slow leak too."""
        return self._sampled - self._rose_at < _STEADY_AFTER

    @property
    def over_cost(self) -> float:
        """The size at which a server has been steady counts as its cost."""
        return self.memory - max(self.cost, self._level)

    @property
    def cost(self) -> float:
        """The memory that was expected of it."""
        return self.usual.memory if self.usual else _GUESS if self.kind else 0

    @property
    def most(self) -> float:
        given = self.options.max_command_memory
        return (size_in_bytes(given) if isinstance(given, str) else 0) or math.inf

    def floor(self, reading: Reading) -> float:
        """Below zero if there is none, as while much swap is free."""
        given = self.options.floor
        if given == "auto":
            reserve = size_in_bytes(self.options.reserve)
            return min(reserve / 2, reading.total / 16, _AUTO_FLOOR) - reading.swap
        return (size_in_bytes(given) if isinstance(given, str) else 0) or -math.inf
