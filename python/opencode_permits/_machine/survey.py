"""Shares a sample out among the runs, and keeps its sums for admission and the guard alike."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from math import inf

from .costs import Use, total
from .reading import Reading
from .run import Run
from .system.source import Sample
from .trees import Tree, share_out


@dataclass(slots=True)
class Survey:
    """As of the latest sample."""

    at: float = -inf
    reading: Reading | None = None
    memory: float = 0
    """Of all that agents' shell commands have started."""
    rest: Use = field(default_factory=Use)
    """What light commands and leftovers use."""
    cores_wanted: float = 0
    """By all commands. As in its `Run`, none counts for more cores than there are."""

    @property
    def cores(self) -> float:
        return self.reading.cores if self.reading else 0

    def take(
        self,
        sample: Sample,
        at: float,
        runs: Mapping[str, Run],
        weighed: Container[object],
        is_ours: Callable[[Tree], bool],
    ) -> None:
        """`weighed` has the ids of the runs that count by their weights, and not as the rest."""
        self.at, self.reading = at, sample.reading
        trees, others = share_out(sample.trees, runs)
        others += [tree for id, tree in trees.items() if id not in weighed]
        self.memory = sum(tree.use.memory for tree in sample.trees if is_ours(tree))
        self.rest = total(tree.use for tree in others if is_ours(tree))
        threads = [tree.use.cores for id, tree in trees.items() if id in weighed]
        self.cores_wanted = self.rest.cores + sum(min(each, self.cores) for each in threads)
        all_threads = self.rest.cores + sum(threads)
        for id, run in runs.items():
            run.sample(trees.get(id), at, self.cores, all_threads)
