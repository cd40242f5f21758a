"""Turns the ledger's entries into one row for each call, subagent, request or turn."""

from dataclasses import dataclass, field
from typing import Any

from .._machine.trees import Tree
from .._pools import parse
from .._text import printable

Json = dict[str, Any]
Listing = dict[str, list[Json]]


@dataclass
class Row:
    entry: Json
    """The entry in which the work waits, or else the last one that it was granted."""
    pools: list[str] = field(default_factory=list)
    """The pools that the work holds."""
    is_waiting: bool = False
    pid: int | None = None
    memory: float | None = None

    @property
    def what(self) -> str:
        """The note comes first, so that it is not what gets cut."""
        tool, label, note = (self.entry[key] for key in ("tool", "label", "note"))
        if tool in ("subagent", "task") and label == tool:
            label = "call to a subagent"
        elif tool == "subagent" and "title" in self.entry:
            label = "subagent"
        elif tool == "model request":
            label = label.removeprefix("primary ")
        return printable(f"[{note}] {label}" if note else label)

    @property
    def reason(self) -> str:
        """A waiter on another machine comes with only the names of its pools."""
        return printable(self.entry.get("reason") or ", ".join(self.entry["waitingFor"]))


def rows_of(listing: Listing, trees: list[Tree]) -> tuple[list[Row], list[Row]]:
    """What runs, the oldest first, and what waits, by its place in line."""
    by_work: dict[object, Row] = {}
    for entry in sorted(listing["leases"], key=lambda entry: -entry["ageMs"]):
        row = by_work.setdefault(_work_of(entry), Row(entry))
        row.entry, row.is_waiting = entry, "reason" in entry
        row.pools += [claim["name"] for claim in entry["pools"]]
    for entry in listing["waiting"]:
        row = by_work.setdefault(_work_of(entry), Row(entry))
        row.entry, row.is_waiting = entry, True

    running = [row for row in by_work.values() if not row.is_waiting]
    by_id = {row.entry["id"]: row for row in running}
    for tree in trees:
        for id in by_id.keys() & tree.leases:
            by_id[id].memory = (by_id[id].memory or 0) + tree.use.memory
        if innermost := next((id for id in reversed(tree.leases) if id in by_id), None):
            by_id[innermost].pid = min(by_id[innermost].pid or tree.pid, tree.pid)
    waiting = (row for row in by_work.values() if row.is_waiting)
    return running, sorted(waiting, key=lambda row: row.entry.get("place", 0))


def _work_of(entry: Json) -> object:
    """What the entries of one call have in common.

    The id will not do: it is unique only on its connection, and a command gets a second id after a
    permission prompt.
    """
    return entry["session"] or entry["id"], entry["tool"], entry["ticket"]


def is_worth_showing(pool: Json) -> bool:
    """Every session has a pool for its step, and the rows of its calls already say all about it."""
    return pool.get("shortName") not in ("step", "new-command", "cpus:kind") or pool["overridden"]


def fullness(pool: Json) -> str:
    key, used, limit = parse(pool["name"]).key, pool["used"], pool["limit"]
    return key.share(used, limit) if limit else key.amount(used)
