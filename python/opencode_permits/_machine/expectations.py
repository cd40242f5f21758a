"""What is known of each kind of command in each repository, and what to expect of the next."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from .._recent import Recent
from .._store.store import Store
from .._store.tallies import Tally
from .costs import GUESS, MB, Cost, Run, Use, most

LASTS = 14 * 24 * 3600.0
_SMALL = 100 * MB


class Name(NamedTuple):
    kind: str
    repository: str

    def __str__(self) -> str:
        return f"{self.kind}\n{self.repository}"


class Expectation(NamedTuple):
    use: Use
    is_light: bool
    """It takes no memory or cores, and so never waits for them."""
    in_waves: bool


@dataclass(eq=False)
class Kind:
    name: Name
    usual: Cost | None
    runs: list[Run] = field(default_factory=list)
    """Those that are under way."""
    wave: int = 1
    """How many may be starting at once, while they start in waves."""
    expected: Expectation = field(init=False)

    def __post_init__(self) -> None:
        self.expected = self._expect()

    def review(self) -> bool:
        """True if what is expected has changed."""
        before, self.expected = self.expected, self._expect()
        return self.expected != before

    def has_watched(self, run: Run) -> None:
        """Each small one makes way for two more, so the waves double."""
        self.wave = self.wave + 1 if run.cost.memory < _SMALL else 1

    def _expect(self) -> Expectation:
        usual, seen = self.usual, [run for run in self.runs if run.first_seen is not None]
        is_light = bool(usual and usual.is_light and all(run.cost.is_light for run in seen))
        if usual and usual.is_sure and usual.is_light == is_light:
            use = most([usual.use, *(run.cost.use for run in seen)])
            return Expectation(use.rounded(), is_light, in_waves=False)
        uses = [run.outlook for run in seen]
        if usual:
            uses.append(usual.use)
        elif not any(run.is_measured for run in seen):
            uses.append(GUESS)
        return Expectation(most(uses).rounded(), is_light, in_waves=True)


class Costs:
    """The usual cost of each kind, which outlasts the sidecar."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @cached_property
    def _by_name(self) -> Recent[str, Cost]:
        costs: Recent[str, Cost] = Recent()
        for name, cost, _ in self._store.recall("cost", Cost):
            costs[name] = cost
        return costs

    @cached_property
    def _stopped(self) -> set[str]:
        return {name for name, _, _ in self._store.recall("stopped", bool)}

    def of(self, name: Name) -> Cost | None:
        return self._by_name.get(str(name))

    def learn(self, name: Name, run: Cost) -> None:
        self._keep(name, usual.after(run) if (usual := self.of(name)) else run)
        if run.memory:  # or it may never have run
            used = Tally("command", *name, seconds=run.seconds, most=run.memory)
            self._store.add([used._replace(cpu_seconds=run.cores * run.seconds)])

    def was_stopped(self, name: Name) -> bool:
        """True until a later run has ended by itself."""
        return str(name) in self._stopped

    def stopped(self, name: Name, run: Cost) -> None:
        """Models run a failed command again. It would have taken at least what it had by then."""
        usual = self.of(name) or run
        self._keep(name, usual._replace(memory=max(usual.memory, run.memory)))
        self._stopped.add(str(name))
        self._store.keep("stopped", str(name), True, lasts=LASTS)

    def survived(self, name: Name) -> None:
        self._stopped.discard(str(name))
        self._store.forget("stopped", str(name))

    def _keep(self, name: Name, cost: Cost) -> None:
        self._by_name[str(name)] = cost
        self._store.keep("cost", str(name), cost, lasts=LASTS)

    def forget(self) -> None:
        while self._stopped:
            self._store.forget("stopped", self._stopped.pop())
        while self._by_name:
            self._store.forget("cost", self._by_name.popitem()[0])
