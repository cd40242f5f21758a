"""Whose processes are whose."""

from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from .costs import Use, total


class Tree(NamedTuple):
    """The processes that were started under the same leases."""

    leases: tuple[str, ...]
    """The ids of the work, outermost first."""
    shares_home: bool
    """They have our state folder, and so are not some other sidecar's."""
    pid: int
    use: Use


def share_out(
    trees: Iterable[Tree], commands: Container[object], is_turn: Callable[[str], bool]
) -> tuple[dict[str, Tree], Use]:
    """The tree of each of `commands` that has one, by its id, and the use of all the rest.

    A process counts for the innermost command, so a nested agent's commands are counted once. The
    rest are light commands, and whatever earlier ones have left running.
    """
    found: dict[str, Tree] = {}
    rest = []
    for tree in trees:
        if id := next((id for id in reversed(tree.leases) if id in commands), None):
            other = found.get(id)
            found[id] = other._replace(use=total([other.use, tree.use])) if other else tree
        elif tree.shares_home and not is_turn(tree.leases[-1]):
            rest.append(tree.use)
    return found, total(rest)
