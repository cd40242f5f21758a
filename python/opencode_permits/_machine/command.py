"""One command: queued, running, and then over, while its processes may still linger.

Waiting for memory keeps the machine alive. Waiting for cores gains nothing but a command's own
timeout, since the work is the same in any order. So under "auto" a command claims cores only among
its own kind, with the limit at which it would still end in time.
"""

import math
from dataclasses import dataclass, field
from typing import Protocol

from .._config.amounts import size_in_bytes
from .._config.options import Options
from .._facts import Call
from .._ledger import Claim, Claims, PoolKey
from .._pools import BUDGET, CORES, FREE_MEMORY, KindCores, NewKind
from .._scheduler import Work
from .costs import HEAVY_MEMORY, MB, Cost, Use
from .expectations import Kind
from .guard.telling import Audience
from .run import Run
from .survey import Survey

# The seconds for which the first commands of a new kind are watched before the others follow.
TRIAL = 0.35
# The share of its timeout that a command may be expected to use.
_SAFE_SHARE = 0.7
# Until a kind's time is known, it is taken to need this long, or as long as its runs have so far.
_GUESSED_SECONDS = 20
# How far a command may always be slowed by its own kind while that is a guess.
_BLIND_SLOWDOWN = 2


def megabytes(size: float) -> int:
    return math.ceil(size / MB)


def hundredths(cores: float) -> int:
    return round(cores * 100)


class Project(Audience, Protocol):
    """Where a command comes from."""

    options: Options
    folder: str
    repository: str
    pid: int | None
    """Of its opencode."""
    path: str
    """That opencode's PATH."""

    def warn(self, message: str) -> None:
        """Unlike `alert`, it says the same thing only once."""


@dataclass(eq=False, slots=True)
class Command:
    work: Work
    kind: Kind
    call: Call
    project: Project
    asked: float
    run: Run | None = None
    is_trial: bool = False
    """It is one of the first few of an untried kind, and has yet to be measured."""
    teaches: bool = True
    """False if we missed its start."""
    is_urgent: bool = False
    alone: bool = False
    """The last of its kind was stopped, so it shares memory only with short work."""
    excused_from: frozenset[PoolKey] = frozenset()
    """The pools that it need not wait for any longer."""
    weight: Use = field(default_factory=Use)
    claims: Claims = ()

    @property
    def is_shell(self) -> bool:
        """If not, it is a tool for which opencode itself may start a process."""
        return self.call.command is not None

    def is_leftover(self, now: float) -> bool:
        return bool(self.run and self.run.is_leftover(self.kind.usual, now))

    def cost(self) -> Cost | None:
        """The cost to learn, or None if the run was not measured."""
        if self.run is None or self.run.over_at is None or not self.teaches:
            return None
        # One that ended between two samples is light. One that ran for long unseen is unknown.
        unseen = self.run.first_seen is None and self.run.over_at - self.run.began >= 1
        return None if unseen else self.run.cost

    def weigh(self, now: float, survey: Survey, *, has_budget: bool) -> bool:
        """Work out `weight` and `claims` again. True if the claims have changed."""
        run, expected, before = self.run, self.kind.expected, self.claims
        over_at = run.over_at if run else None
        if run is None:
            self.weight = expected.use
        elif over_at is not None and run.began + TRIAL < over_at <= survey.at:
            # It has done its work. One that returned sooner, as by `&`, may have yet to grow.
            self.weight = run.use.rounded()
        else:
            self.weight = run.weight(expected.use, self.kind.usual, now).rounded()
        if over_at is not None or self.is_trial or self.call.prompting:
            self.claims = ()
        elif run is None and self.kind.is_untried:
            self.claims = (Claim(NewKind(self.kind.pool), None),)
        else:
            claims = *self._memory_claims(now, has_budget), *self._core_claims(survey)
            self.claims = tuple(claim for claim in claims if claim.pool not in self.excused_from)
        return self.claims != before

    def _memory_claims(self, now: float, has_budget: bool) -> Claims:
        memory = self.project.options.machine.memory
        if not isinstance(memory, str) or self.kind.expected.memory < HEAVY_MEMORY:
            return ()
        weight = megabytes(self.weight.memory)
        alone = self.alone and not (self.run and self.run.has_settled(self.kind.usual, now))
        if memory == "auto":
            budget = (Claim(BUDGET, 0, weight),) if has_budget else ()
            return Claim(FREE_MEMORY, None, weight, alone), *budget
        return (Claim(BUDGET, megabytes(size_in_bytes(memory)), weight, alone),)

    def _core_claims(self, survey: Survey) -> Claims:
        cpus, expected = self.project.options.machine.cpus, self.kind.expected
        weight = hundredths(self.weight.cores)
        if not cpus or not expected.is_busy:
            return ()
        if cpus != "auto":
            return (Claim(CORES, hundredths(cpus), weight),)
        # The machine's pool only counts, unless a person gives it a limit.
        if self.is_shell and self.call.timeout is None:
            return (Claim(CORES, 0, weight),)  # It may never end, so nobody must wait for it.
        limit = 0 if self.run else hundredths(survey.cores * self._slowdown_allowed())
        if limit and expected.seconds == math.inf:
            # It may be short. Held back beside other work, it would only lose its share to that.
            others = survey.cores_wanted - sum(run.use.cores for run in self.kind.runs)
            limit += hundredths(max(others, 0))
        return Claim(CORES, 0, weight), Claim(KindCores(self.kind.pool), limit, weight)

    def _slowdown_allowed(self) -> float:
        """0 for any."""
        seconds, timeout = self.kind.expected.seconds, self.call.timeout
        if self.is_urgent:
            return 0
        if not self.is_shell or timeout is None:
            return _BLIND_SLOWDOWN
        if seconds == math.inf:
            guess = max([_GUESSED_SECONDS, *(run.cost.seconds for run in self.kind.runs)])
            return max(_SAFE_SHARE * timeout / guess, _BLIND_SLOWDOWN)
        return max(_SAFE_SHARE * timeout / seconds, 1)
