"""One command: queued, running, and then over, while its processes may still linger.

Waiting for memory keeps the machine alive. Waiting for cores gains nothing but a command's own
timeout, since the work is the same in any order. So under "auto" a command claims cores only among
its own kind, with the limit at which it would still end in time.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from .._config.amounts import size_in_bytes
from .._config.options import Options
from .._facts import Call
from .._ledger import Claim, Claims, PoolKey
from .._pools import BUDGET, CORES, FREE_MEMORY, KindCores, NewKind
from .._scheduler import Work
from .costs import HEAVY_MEMORY, MB, Cost, Run, Use
from .expectations import Kind
from .guard.telling import Audience
from .trees import Tree

# The seconds for which the first command of a new kind is watched before its siblings follow.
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


class Cores(NamedTuple):
    present: float = 0
    wanted: float = 0
    """By all commands together."""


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
    over_at: float | None = None
    """When its call ended."""
    is_trial: bool = False
    """It is the first of an untried kind, and has yet to be measured."""
    teaches: bool = True
    """False if we missed its start."""
    is_urgent: bool = False
    alone: bool = False
    """The last of its kind was stopped, so it shares memory only with short work."""
    is_paused: bool = False
    was_stopped: bool = False
    excused_from: frozenset[PoolKey] = frozenset()
    """The pools that it need not wait for any longer."""
    weight: Use = field(default_factory=Use)
    claims: Claims = ()

    @property
    def is_shell(self) -> bool:
        """If not, it is a tool for which opencode itself may start a process."""
        return self.call.command is not None

    def start(self, now: float) -> None:
        self.run, self.excused_from = Run(now), frozenset()
        self.kind.runs.append(self.run)

    def sample(self, tree: Tree | None, cores: float, slowdown: float, now: float) -> None:
        if self.run and self.is_paused:
            self.run.skip_to(now)
        elif self.run and tree:
            # However many workers it starts, it cannot use more cores than there are.
            self.run.sample(tree.use._replace(cores=min(tree.use.cores, cores)), now, slowdown)

    def is_leftover(self, now: float) -> bool:
        """Nobody waits for it, and it shows no sign of ending."""
        in_background = self.over_at is not None or self.call.shell is not None
        return bool(in_background and self.run and self.run.looks_endless(self.kind.usual, now))

    def cost(self) -> Cost | None:
        """The cost to learn, or None if the run was not measured."""
        if self.run is None or self.over_at is None or not self.teaches:
            return None
        # One that ended between two samples is light. One that ran for long unseen is unknown.
        unseen = self.run.first_seen is None and self.over_at - self.run.began >= 1
        return None if unseen else self.run.cost

    def weigh(self, now: float, sampled_at: float, cores: Cores) -> bool:
        """Work out `weight` and `claims` again. True if the claims have changed."""
        run, expected, before = self.run, self.kind.expected, self.claims
        if run is None:
            self.weight = expected.use
        elif self.over_at is not None and run.began + TRIAL < self.over_at <= sampled_at:
            # It has done its work. One that returned sooner, as by `&`, may have yet to grow.
            self.weight = run.use.rounded()
        else:
            self.weight = run.weight(expected.use, self.kind.usual, now).rounded()
        if self.over_at is not None or self.is_trial or self.call.prompting:
            self.claims = ()
        elif run is None and self.kind.is_untried:
            self.claims = (Claim(NewKind(self.kind.pool), None),)
        else:
            claims = *self._memory_claims(now), *self._core_claims(cores)
            self.claims = tuple(claim for claim in claims if claim.pool not in self.excused_from)
        return self.claims != before

    def _memory_claims(self, now: float) -> Claims:
        memory = self.project.options.machine.memory
        if not isinstance(memory, str) or self.kind.expected.memory < HEAVY_MEMORY:
            return ()
        weight = megabytes(self.weight.memory)
        alone = self.alone and not (self.run and self.run.has_settled(self.kind.usual, now))
        if memory == "auto":
            return (Claim(FREE_MEMORY, None, weight, alone),)
        return (Claim(BUDGET, megabytes(size_in_bytes(memory)), weight, alone),)

    def _core_claims(self, cores: Cores) -> Claims:
        cpus, expected = self.project.options.machine.cpus, self.kind.expected
        weight = hundredths(self.weight.cores)
        if not cpus or not expected.is_busy:
            return ()
        if cpus != "auto":
            return (Claim(CORES, hundredths(cpus), weight),)
        # The machine's pool only counts, unless a person gives it a limit.
        if self.is_shell and self.call.timeout is None:
            return (Claim(CORES, 0, weight),)  # It may never end, so nobody must wait for it.
        limit = 0 if self.run else hundredths(cores.present * self._slowdown_allowed())
        if limit and expected.seconds == math.inf:
            # It may be short. Held back beside other work, it would only lose its share to that.
            others = cores.wanted - sum(run.use.cores for run in self.kind.runs)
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
