"""What a shell command uses, what it weighs meanwhile, and what that teaches of its kind."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from pydantic import Field

MB = 10**6

# A command is light if it stays under this memory, and under either of the next two.
_LIGHT_MEMORY = 50 * MB
_LIGHT_CORES = 0.2
_LIGHT_CORE_SECONDS = 1.0
_IDLE_CORES = 0.1
# In seconds of a core beyond `_IDLE_CORES`: the work that shows a command to be busy, and the most
# that one sample can add to it. On a crowded machine a command that only polls is often caught
# waiting for a core. If each such sample counted, it would never be idle for long.
_BUSY_WORK = 0.5
_SAMPLE_WORK = 0.2
# A first sample comes up to a fifth of a second after the start, so this makes about half a second.
_WATCHED_FOR = 0.38
# A command that has not been found by now runs where we cannot see it.
_UNSEEN_FOR = 5.0
_IDLE_FOR = 5.0
_LONGEST_IDLE_START = 60.0
_GROWS_FOR = 5.0
_CHEAP_RUNS_IGNORED = 10

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Use(NamedTuple):
    memory: float = 0
    """In bytes."""
    cores: float = 0
    """Those that it would use if nothing else ran."""

    def rounded(self) -> "Use":
        """Or each tremor of each command would be a change to the ledger."""
        step = MB << max(int(self.memory // MB).bit_length() - 7, 0)  # at most 2% of it
        return Use(math.ceil(self.memory / step) * step, round(self.cores, 1))


def total(uses: Iterable[Use]) -> Use:
    return Use(*map(sum, zip(Use(), *uses, strict=True)))


def most(uses: Iterable[Use]) -> Use:
    return Use(*map(max, zip(Use(), *uses, strict=True)))


# What is expected of a command when none of its kind has been watched yet.
GUESS = Use(400 * MB, 1)


class Cost(NamedTuple):
    """Of one run, or of a kind. It is stored, so fields may only be added, with a default."""

    memory: Amount
    """At the peak."""
    cores: Amount
    """The mean."""
    seconds: Amount
    peak_after: Amount
    runs: int = 1
    cheap_runs: int = 0
    """How many in a row have cost far less than this."""

    @property
    def use(self) -> Use:
        return Use(self.memory, self.cores)

    @property
    def is_light(self) -> bool:
        little_work = self.cores < _LIGHT_CORES or self.cores * self.seconds < _LIGHT_CORE_SECONDS
        return self.memory < _LIGHT_MEMORY and little_work

    @property
    def is_sure(self) -> bool:
        """A quick, light run may only have failed, as when its program is not installed yet.

        If no sample has ever shown one, they may not have run at all, as when a rule denies them.
        """
        return not self.is_light or self.seconds >= 1 or (self.runs >= 3 and self.memory > 0)

    def after(self, run: "Cost") -> "Cost":
        """A dearer run is believed at once, and a cheaper one by degrees."""
        is_cheap = run.seconds < self.seconds / 4 and run.memory < self.memory / 2
        cheap_runs = self.cheap_runs + 1 if is_cheap and not self.is_light else 0
        # It failed early, or had nothing to do, and the next may well have. But if that goes on,
        # the dear run was the odd one out, as it can be for a kind as wide as `python -c`.
        if 0 < cheap_runs <= _CHEAP_RUNS_IGNORED:
            return self._replace(cheap_runs=cheap_runs)
        memory, cores, seconds, peak_after = (
            max(new, 0.8 * old + 0.2 * new) for old, new in zip(self[:4], run[:4], strict=True)
        )
        return Cost(memory, cores, seconds, peak_after, self.runs + 1, cheap_runs)


@dataclass(slots=True)
class Run:
    """One command from its start, as samples of its processes show it."""

    began: float
    use: Use = field(default_factory=Use)
    """Its memory now, and its cores over the last second or so."""
    first_seen: float | None = None
    _sampled: float = field(init=False)
    _busy: float = field(init=False)
    _recent_work: float = _BUSY_WORK
    _core_seconds: float = 0
    _peak: float = 0
    _growth: float = 0
    _last_jump: tuple[float, float] = (0, 0)  # its age and memory when it last grew by a tenth

    def __post_init__(self) -> None:
        self._sampled = self._busy = self.began

    def sample(self, use: Use, now: float) -> None:
        if (elapsed := now - self._sampled) < 0:
            return  # The sample was begun before the command.
        self._sampled = now
        self._core_seconds += use.cores * elapsed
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

    def skip_to(self, now: float) -> None:
        """It has been paused since the last sample, and that time says nothing of its cost."""
        gap = max(now - self._sampled, 0)
        self.began, self._busy, self._sampled = self.began + gap, self._busy + gap, now

    @property
    def cost(self) -> Cost:
        """So far."""
        seconds = self._sampled - self.began
        cores = self._core_seconds / seconds if seconds else 0
        return Cost(self._peak, cores, seconds, self._last_jump[0])

    @property
    def outlook(self) -> Use:
        """Its cost if it goes on growing as it does. Its peak so far says little while it rises."""
        return Use(self._peak + self._growth * _GROWS_FOR, self.cost.cores)

    @property
    def is_measured(self) -> bool:
        return self.first_seen is not None and self._sampled - self.first_seen >= _WATCHED_FOR

    def is_new(self, now: float) -> bool:
        """It is too soon to say what it uses."""
        return not self.is_measured and now - self.began < _UNSEEN_FOR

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
        may_yet_grow = usual and age < min(1.5 * usual.peak_after, _LONGEST_IDLE_START)
        return self.idle_for(now) >= _IDLE_FOR and not may_yet_grow
