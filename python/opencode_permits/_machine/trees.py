"""Whose processes are whose."""

from collections.abc import Container, Iterable
from typing import Any, NamedTuple

from .costs import Use, total


class Child(NamedTuple):
    """A process that opencode has started by itself."""

    of: int
    """The pid of that opencode."""
    age: float
    is_search: bool


class Tree(NamedTuple):
    """The processes that were started under the same leases."""

    leases: tuple[str, ...]
    """The ids of the work, outermost first."""
    shares_home: bool
    """They have our state folder, and so are not some other sidecar's."""
    pid: int
    use: Use
    processes: tuple[Any, ...] = ()
    """Those that may be signalled, as `system/` knows them. That leaves out opencode itself."""
    spared: float = 0
    """The memory of those that are left out."""
    child: Child | None = None
    """If it is set, `leases` only tells this tree from others."""

    def plus(self, other: "Tree") -> "Tree":
        return self._replace(
            use=total([self.use, other.use]),
            processes=self.processes + other.processes,
            spared=self.spared + other.spared,
        )


def share_out(
    trees: Iterable[Tree], commands: Container[object]
) -> tuple[dict[str, Tree], list[Tree]]:
    """The tree of each of `commands` that has one, by its id, and the trees that are of none.

    A process counts for the innermost command, so a nested agent's commands are counted once.
    """
    found: dict[str, Tree] = {}
    rest = []
    for tree in trees:
        if id := next((id for id in reversed(tree.leases) if id in commands), None):
            found[id] = found[id].plus(tree) if id in found else tree
        else:
            rest.append(tree)
    return found, rest
