"""The tools for which opencode itself starts a process: a formatter for an edit, ripgrep to search.

Such a process carries no variable of ours, so we cannot tell for which of several calls it runs.
That matters little, since calls that run together are mostly of one kind. Each new child of an
opencode is put down to a call that it fits, and since that is a guess, it is never signalled.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from .._facts import Call
from .command import Command
from .trees import Tree

_SEARCHES = frozenset({"grep", "glob"})
_EDITS = frozenset({"edit", "multiedit", "write", "patch", "apply_patch"})
# Linux tells a process's start only to within a second.
_AGE_ERROR = 1.0


def kind_of_tool(call: Call) -> str | None:
    if call.tool not in _SEARCHES | _EDITS:
        return None
    return f"({call.tool} *{call.suffix})" if call.suffix else f"({call.tool})"


class Helpers:
    def __init__(self) -> None:
        self._owners: dict[tuple[str, ...], str] = {}

    def assign(self, trees: list[Tree], calls: Sequence[Command], at: float) -> Iterator[Tree]:
        """The trees, with each child of an opencode under the id of its call."""
        before, self._owners = self._owners, {}
        counts = Counter(before.get(tree.leases) for tree in trees)
        for tree in trees:
            id = before.get(tree.leases)
            if tree.child and id is None:
                fitting = (str(call.work.id) for call in calls if _fits(call, tree, at))
                id = min(fitting, key=counts.__getitem__, default="")
                counts[id] += 1
            if id is not None:
                self._owners[tree.leases] = id
            yield tree._replace(leases=(id,)) if id else tree


def _fits(command: Command, tree: Tree, at: float) -> bool:
    if not (tree.child and command.run and command.run.is_awaited) or command.run.is_prompting:
        return False
    return (
        tree.child.of == command.project.pid
        and tree.child.age <= at - command.run.began + _AGE_ERROR
        and tree.child.is_search == (command.call.tool in _SEARCHES)
    )
