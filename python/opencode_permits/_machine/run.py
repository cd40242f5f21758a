"""One call's processes from their start. Admission and the guard share this record."""

import math
from dataclasses import dataclass, field
from enum import Enum

from .._facts import Call
from .costs import BUSY_CORES, Cost, Use, most
from .trees import Tree

_IDLE_CORES = 0.1
# In seconds of a core beyond `_IDLE_CORES`: the work that shows a command to be busy, and the most
# that one sample can add to it. On a crowded machine a command that only polls is often caught
# waiting for a core. If each such sample counted, it would never be idle for long.
_BUSY_WORK = 0.5
_SAMPLE_WORK = 0.2
_IDLE_FOR = 5.0
_GROWS_FOR = 5.0
_SERVER_AGE = 60.0


class State(Enum):
    RUNNING = "running"
    PAUSED = "paused"
    STOPPING = "stopping"


@dataclass(eq=False, slots=True)
class Run:
    """One command from its start, as samples of its processes show it."""

    began: float
    """Moved on by the time for which it has been held up."""
    started: float = field(init=False)
    """When its timeout began to run."""
    over_at: float | None = None
    """When its call ended."""
    in_background: bool = False
    is_prompting: bool = False
    state: State = State.RUNNING
    """Only the guard changes it."""
    tree: Tree | None = None
    use: Use = field(default_factory=Use)
    """Its memory now, and its cores over the last second or so."""
    first_seen: float | None = None
    _sampled: float = field(init=False)
    _busy: float = field(init=False)
    _recent_work: float = _BUSY_WORK
    _core_seconds: float = 0
    _latest_cores: float = 0
    _held_up: float = 0
    _peak: float = 0
    _growth: float = 0
    _last_jump: tuple[float, float] = (0, 0)  # its age and memory when it last grew by a tenth

    def __post_init__(self) -> None:
        self.started = self._sampled = self._busy = self.began

    def follow(self, call: Call, now: float) -> None:
        if self.is_prompting:  # Its process and its timeout start only when the person answers.
            self._skip_to(now)
            self.started = self.began
        self.over_at, self.in_background, self.is_prompting = None, bool(call.shell), call.prompting

    def sample(self, tree: Tree | None, now: float, cores: float, threads: float) -> None:
        """The machine has `cores`, and all commands together have `threads` that want one."""
        self.tree = tree
        if self.state is State.PAUSED:
            self._skip_to(now)
        elif tree:
            # Beside others it gets its share of the cores, where by itself it would get them all.
            slowdown = max(threads / max(tree.use.cores, cores), 1)
            # However many workers it starts, it cannot use more cores than there are.
            self._add(tree.use._replace(cores=min(tree.use.cores, cores)), now, slowdown)

    def _add(self, use: Use, now: float, slowdown: float) -> None:
        if (elapsed := now - self._sampled) < 0:
            return  # The sample was begun before the command.
        self._sampled = now
        self._core_seconds += use.cores * elapsed
        self._latest_cores = use.cores
        if use.cores >= BUSY_CORES:
            self._held_up += elapsed * (1 - 1 / slowdown)
        share = 1 if self.first_seen is None else 1 - math.exp(-elapsed)
        self.use = Use(use.memory, share * use.cores + (1 - share) * self.use.cores)
        if self.first_seen is None:
            self.first_seen = now
        # Samples can come very close together, and one of those must not hide a rise or stretch it.
        rise = max(use.memory - self._peak, 0) / max(elapsed, 0.2)
        self._growth = max(rise, self._growth * math.exp(-elapsed / 0.1))
        self._peak = max(self._peak, use.memory)
        if use.memory > 1.1 * self._last_jump[1]:
            self._last_jump, self._busy = (now - self.began, use.memory), now
        work = min((use.cores - _IDLE_CORES) * elapsed, _SAMPLE_WORK)
        self._recent_work = max(self._recent_work + work, 0)
        if self._recent_work >= _BUSY_WORK:
            self._recent_work, self._busy = _BUSY_WORK, now

    def _skip_to(self, now: float) -> None:
        """It has been held up since the last sample, and that time says nothing of its cost."""
        gap = max(now - self._sampled, 0)
        self.began, self._busy, self._sampled = self.began + gap, self._busy + gap, now

    @property
    def cost(self) -> Cost:
        """So far."""
        seconds = self.watched_for
        cores = self._core_seconds / seconds if seconds else 0
        return Cost(self._peak, cores, seconds - self._held_up, self._last_jump[0])

    @property
    def watched_for(self) -> float:
        return self._sampled - self.began

    @property
    def outlook(self) -> Use:
        """Its cost if it goes on growing as it does. Its peak so far says little while it rises."""
        # Any program is busy while it starts, so one that has since gone idle counts as idle.
        cores = min(self.cost.cores, self._latest_cores)
        return Use(self._peak + self._growth * _GROWS_FOR, cores)

    @property
    def is_awaited(self) -> bool:
        return self.over_at is None and not self.in_background

    def is_over_by(self, when: float) -> bool:
        return self.over_at is not None and self.over_at <= when

    def idle_for(self, now: float) -> float:
        return now - self._busy

    def weight(self, expected: Use, usual: Cost | None, now: float) -> Use:
        return self.use if self.has_settled(usual, now) else most([expected, self.use])

    def has_settled(self, usual: Cost | None, now: float) -> bool:
        """It idles or has far outlasted its kind, so what was expected of it no longer applies."""
        if self.first_seen is None:
            return False  # It runs where we cannot see it, which does not make it idle.
        age = now - self.began
        if usual and age > 3 * usual.seconds + 10:
            return True
        # Some commands idle first, and grow only then.
        may_yet_grow = usual and age < min(1.5 * usual.peak_after, _SERVER_AGE)
        return self.idle_for(now) >= _IDLE_FOR and not may_yet_grow

    def is_leftover(self, usual: Cost | None, now: float) -> bool:
        """Nobody waits for it, and it shows no sign of ending, like a dev server."""
        is_old = now - self.began > max(_SERVER_AGE, 2 * usual.seconds if usual else 0)
        return not self.is_awaited and (is_old or self.has_settled(usual, now))
