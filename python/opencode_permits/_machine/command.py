"""One shell command: queued, running, and then over, while its processes may still linger."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from .._config.options import MachineOptions, size_in_bytes
from .._facts import Call
from .._ledger import Claim, Claims
from .._pools import BUDGET, CORES, FREE_MEMORY, MachinePool, Wave
from .._scheduler import Work
from .costs import MB, Cost, Run, Use
from .expectations import Kind
from .trees import Tree

# A background shell that is this old and this quiet is a server or a watcher, and will not end.
_SERVER_AGE = 60.0
_SERVER_CORES = 0.5
# However busy it is, nothing bounds its life, so it cannot keep others out for longer than this.
_BUSY_SERVER_AGE = 300.0
# What a call left running is watched for this long, to learn its cost.
_LINGERS = 60.0


def kind_of_call(options: MachineOptions, call: Call) -> str | None:
    """None unless the call is a shell command that may need a part of the machine."""
    if call.command is None or call.deferred or not options.is_on:
        return None
    from .kinds import kind_of  # loads a parser, which would slow the sidecar's start

    return kind_of(call.command)


def megabytes(size: float) -> int:
    return math.ceil(size / MB)


def hundredths(cores: float) -> int:
    return round(cores * 100)


@dataclass(eq=False, slots=True)
class Command:
    work: Work
    kind: Kind
    call: Call
    options: MachineOptions
    warn: Callable[[str], None]
    run: Run | None = None
    over_at: float | None = None
    """When its call ended."""
    is_new: bool = False
    """It is running, and it is too soon to say what it uses."""
    teaches: bool = True
    """False if we missed its start."""
    alone: bool = False
    """The last of its kind was stopped, so it shares memory with no other heavy command."""
    is_paused: bool = False
    was_stopped: bool = False
    weight: Use = field(default_factory=Use)
    claims: Claims = ()

    def start(self, now: float) -> None:
        self.run, self.is_new = Run(now), self.teaches
        self.kind.runs.append(self.run)

    def stop(self) -> None:
        if self.run:
            self.kind.runs.remove(self.run)
        self.run, self.is_new = None, False

    def sample(self, tree: Tree | None, cores: float, now: float) -> None:
        if self.run and self.is_paused:
            self.run.skip_to(now)
        elif self.run and tree:
            # However many workers it starts, it cannot use more cores than there are.
            self.run.sample(tree.use._replace(cores=min(tree.use.cores, cores)), now)

    def has_lingered(self, now: float) -> bool:
        """What it left has shown what it costs, and from now on is a leftover like any other."""
        if self.over_at is None or self.run is None:
            return False
        return now - self.over_at > _LINGERS or self.run.has_settled(self.kind.usual, now)

    def cost(self) -> Cost | None:
        """None if it teaches nothing."""
        if self.run is None or self.over_at is None or not self.teaches:
            return None
        seconds = max(self.over_at - self.run.began, self.run.cost.seconds)
        # One that ended between two samples is light. One that ran for long unseen is unknown.
        unseen = self.run.first_seen is None and seconds >= 1
        return None if unseen else self.run.cost._replace(seconds=seconds)

    def weigh(self, now: float, sampled_at: float) -> bool:
        """Work out `weight` and `claims` again. True if the claims have changed."""
        run, expected, before = self.run, self.kind.expected, self.claims
        if run is None:
            self.weight = expected.use
        elif self.over_at is not None and self.over_at <= sampled_at and not self.is_new:
            self.weight = run.use.rounded()
        else:
            self.weight = run.weight(expected.use, self.kind.usual, now).rounded()
        self.claims = () if self.over_at is not None else self._claims(now)
        return self.claims != before

    @property
    def is_heavy(self) -> bool:
        return not self.kind.expected.is_light

    @property
    def holds_machine(self) -> bool:
        return any(isinstance(claim.pool, MachinePool) for claim in self.claims)

    @property
    def wave(self) -> Wave | None:
        """The pool that it is in for as long as it is new."""
        in_waves = self.kind.expected.in_waves and (self.run is None or self.is_new)
        return Wave(*self.kind.name) if in_waves else None

    def _claims(self, now: float) -> Claims:
        claims = [Claim(wave, None)] if (wave := self.wave) else []
        if not (self.is_heavy or self.alone) or self._is_server(now):
            return tuple(claims)
        memory, cpus = self.options.memory, self.options.cpus
        if memory == "auto":
            claims.append(Claim(FREE_MEMORY, None, megabytes(self.weight.memory), self.alone))
        elif isinstance(memory, str):
            limit = megabytes(size_in_bytes(memory))
            claims.append(Claim(BUDGET, limit, megabytes(self.weight.memory), self.alone))
        if cpus:
            cores = None if cpus == "auto" else hundredths(cpus)
            claims.append(Claim(CORES, cores, hundredths(self.weight.cores)))
        return tuple(claims)

    def _is_server(self, now: float) -> bool:
        if not (self.call.shell and self.run):
            return False
        is_quiet = self.run.cost.cores < _SERVER_CORES
        return now - self.run.began > (_SERVER_AGE if is_quiet else _BUSY_SERVER_AGE)
