"""What is known of each kind of command in each repository, and what to expect of the next."""

from dataclasses import dataclass, field
from functools import cached_property
from math import inf
from typing import NamedTuple

from .._recent import Recent
from .._store.store import Store
from .._store.tallies import Tally
from .costs import Amount, Cost, most, usual_of
from .names import UNNAMED, Name
from .run import Run

LASTS = 14 * 24 * 3600.0
_RUNS_KEPT = 6
# A light run may only have failed, as when its program is not installed yet.
_LIGHT_RUNS_NEEDED = 3


class _Summary(NamedTuple):
    """How 0.2.0 stored a kind: one cost, with the number of its runs."""

    memory: Amount
    cores: Amount
    seconds: Amount
    peak_after: Amount
    runs: int
    light_runs: int


class Known(NamedTuple):
    usual: Cost
    times: tuple[float, ...]
    """The seconds of each run that `usual` is taken from. Empty if its only run was stopped."""

    @property
    def runs(self) -> int:
        return len(self.times) or 1


@dataclass(eq=False)
class Kind:
    """It exists while any command of it is queued or running."""

    name: Name
    pool: str
    """The ending of its own pools' names."""
    known: Known | None
    runs: list[Run] = field(default_factory=list)
    """Those that are under way."""
    is_untried: bool = field(init=False)
    """Too little is known, so its first command runs by itself until it has been measured."""
    expected: Cost = field(init=False)

    def __post_init__(self) -> None:
        self.is_untried, self.expected = not self._is_sure, self._expect()

    @property
    def usual(self) -> Cost | None:
        return self.known and self.known.usual

    def review(self) -> bool:
        """True if what is expected has changed."""
        before, self.expected = self.expected, self._expect()
        return self.expected != before

    @property
    def _is_sure(self) -> bool:
        # No memory means that its runs were too short to be sampled. Another trial is as short.
        if not (self.known and self.known.usual.memory):
            return False
        return self.known.runs >= _LIGHT_RUNS_NEEDED or not self.known.usual.is_light

    def _expect(self) -> Cost:
        """Its `seconds` are infinite if nobody knows how long it takes."""
        seen = [run for run in self.runs if run.first_seen is not None]
        usual = self.usual or Cost(0, 0, inf, 0)
        # A kind that was light and is now seen at work has changed, or had only failed.
        has_changed = usual.is_light and any(run.cost.is_busy for run in seen)
        if self._is_sure and not has_changed:
            use = most([usual.use, *(run.cost.use._replace(cores=0) for run in seen)])
            return Cost(*use.rounded(), usual.seconds, 0)
        return Cost(*most([usual.use, *(run.outlook for run in seen)]).rounded(), inf, 0)


class Costs:
    """The latest runs of each kind. They outlast the sidecar if the kind is fit to be stored."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._confirmed: Recent[str, bool] = Recent()

    @cached_property
    def _runs(self) -> Recent[str, list[Cost]]:
        runs: Recent[str, list[Cost]] = Recent()
        for name, old, _ in self._store.recall("cost", _Summary):
            runs[name] = [Cost(*old[:4])] * min(max(old.runs, 1), _LIGHT_RUNS_NEEDED)
        for name, costs, _ in self._store.recall("runs", list[Cost]):
            runs[name] = costs
        return runs

    @cached_property
    def _stopped(self) -> dict[str, float]:
        return {name: peak for name, peak, _ in self._store.recall("stopped", float)}

    def of(self, name: Name) -> Known | None:
        runs, peak = self._runs.get(str(name)), self._stopped.get(str(name), 0)
        if not runs and not peak:
            return None
        usual = usual_of(runs or [Cost(0, 0, 0, 0)])
        times = tuple(run.seconds for run in runs or ())
        return Known(usual._replace(memory=max(usual.memory, peak)), times)

    def kind(self, name: Name) -> Kind:
        return Kind(name, name.pool(is_public=name.kind in self._confirmed), self.of(name))

    def confirm(self, name: Name) -> None:
        """Its words have been found to be programs and scripts, so none of them is a secret."""
        self._confirmed[name.kind] = True

    def public(self, name: Name) -> str:
        """The kind as it may be stored and logged."""
        return name.kind if not name.kind or name.kind in self._confirmed else UNNAMED

    def learn(self, name: Name, run: Cost, ran_for: float) -> None:
        runs = self._runs[str(name)] = [*self._runs.get(str(name), ()), run][-_RUNS_KEPT:]
        self._keep("runs", name, runs)
        if run.memory:  # or it may never have run
            used = Tally("command", self.public(name), name.repository, most=run.memory)
            work = run.cores * run.seconds
            self._store.add([used._replace(seconds=ran_for, cpu_seconds=work)])

    def was_stopped(self, name: Name) -> bool:
        """True until a later run has ended by itself."""
        return str(name) in self._stopped

    def stopped(self, name: Name, peak: float) -> None:
        """Expect this peak next time, since models run a failed command again."""
        self._stopped[str(name)] = peak
        self._keep("stopped", name, peak)

    def survived(self, name: Name) -> None:
        if self._stopped.pop(str(name), None):
            self._store.forget("stopped", str(name))

    def forget(self) -> None:
        for name in {*self._runs, *self._stopped}:
            for row in ("cost", "runs", "stopped"):
                self._store.forget(row, name)
        self._runs.clear()
        self._stopped.clear()

    def _keep(self, row: str, name: Name, value: object) -> None:
        if name.kind in self._confirmed and not name.variant:
            self._store.keep(row, str(name), value, lasts=LASTS)
