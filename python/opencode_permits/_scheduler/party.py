"""The waiters of one session tree for the same pools, in the tree's own order."""

from bisect import bisect_left, insort
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from .._ledger import PoolKey, Rank
from .ranks import Tier
from .work import Priority, Stage

# In a rank, this comes before every priority.
DUE = 0
# A subagent that has not begun is passed by this many grants to its own tree, and then no more. Its
# parent may be polling for it. With a small number, more would begin than finish.
MOST_PASSES_IN_A_TREE = 50


class Tree(NamedTuple):
    """A root session with its descendants. Trees of equal tier and priority take turns."""

    tier: Tier
    priority: Priority
    root: str


def seniority(waiter: Stage) -> tuple[bool, bool, float, int]:
    """The order within a tree."""
    return not waiter.due, waiter.work.fresh, waiter.work.ticket, waiter.serial


@dataclass(eq=False, slots=True)
class Party:
    tree: Tree
    pools: frozenset[PoolKey]
    marks: dict[PoolKey, float]
    """For each pool, the ticket to which the tree's latest grant there has set the party back."""
    waiters: list[Stage] = field(default_factory=list)
    passes: int = 0

    @property
    def leader(self) -> Stage:
        return self.waiters[0]

    def add(self, waiter: Stage) -> None:
        insort(self.waiters, waiter, key=seniority)

    def remove(self, waiter: Stage) -> None:
        del self.waiters[bisect_left(self.waiters, seniority(waiter), key=seniority)]

    def rank(self, waiter: Stage) -> Rank:
        work, place = waiter.work, inf
        if waiter is self.leader:
            # The place is the party's, so a later waiter that takes the lead does not lose it.
            oldest = self._first_fresh() or waiter
            place = max(min(work.ticket, oldest.work.ticket), *self.marks.values())
        priority = DUE if waiter.due and waiter is self.leader else self.tree.priority
        return Rank(self.tree.tier, priority, place, work.fresh, work.ticket)

    def passed_by(self, granted: Stage) -> Stage | None:
        """Count a grant to this tree. Returns a waiter that is no longer to be passed, if any."""
        waiter = self._first_fresh()
        self.passes = self.passes + 1 if waiter and not granted.work.fresh else 0
        if waiter is None or self.passes < MOST_PASSES_IN_A_TREE:
            return None
        self.remove(waiter)
        waiter.work.fresh, self.passes = False, 0
        self.add(waiter)
        return waiter

    def _first_fresh(self) -> Stage | None:
        index = bisect_left(self.waiters, (True, True, -inf, 0), key=seniority)
        return self.waiters[index] if index < len(self.waiters) else None
