"""What a command uses at one moment, and what a whole run of it costs."""

import math
from collections.abc import Iterable, Sequence
from typing import Annotated, NamedTuple

from pydantic import Field

MB = 10**6

# A command takes part of the machine only if it has this much memory, or does this much work.
HEAVY_MEMORY = 50 * MB
BUSY_CORES = 0.2
_HEAVY_CORE_SECONDS = 1.0

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Use(NamedTuple):
    memory: float = 0
    """In bytes."""
    cores: float = 0
    """Those that it would use if nothing else ran."""

    def rounded(self) -> "Use":
        """So that small fluctuations do not each change the ledger."""
        step = MB << max(int(self.memory // MB).bit_length() - 7, 0)  # at most 2% of it
        return Use(math.ceil(self.memory / step) * step, round(self.cores, 1))


def total(uses: Iterable[Use]) -> Use:
    return Use(*map(sum, zip(Use(), *uses, strict=True)))


def most(uses: Iterable[Use]) -> Use:
    return Use(*map(max, zip(Use(), *uses, strict=True)))


class Cost(NamedTuple):
    """Of one run, or what is usual for a kind. It is stored, so its fields must not change."""

    memory: Amount
    """At the peak."""
    cores: Amount
    """The mean."""
    seconds: Amount
    """How long it would take if no other command shared its cores."""
    peak_after: Amount

    @property
    def use(self) -> Use:
        return Use(self.memory, self.cores)

    @property
    def is_busy(self) -> bool:
        return self.cores >= BUSY_CORES and self.cores * self.seconds >= _HEAVY_CORE_SECONDS

    @property
    def is_light(self) -> bool:
        return self.memory < HEAVY_MEMORY and not self.is_busy


def usual_of(runs: Sequence[Cost]) -> Cost:
    """The second highest of each figure, which covers a kind's spread but not one outlier."""
    return Cost(*(sorted(figures)[-2:][0] for figures in zip(*runs, strict=True)))
