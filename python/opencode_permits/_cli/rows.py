"""Turns the ledger's entries into one row for each call, subagent, request or turn."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psutil

from .._machine.trees import Tree
from .._pools import parse
from .._text import printable

Json = dict[str, Any]
Listing = Json


@dataclass
class Row:
    entry: Json
    """The entry in which the work waits, or else the last one that it was granted."""
    pools: list[str] = field(default_factory=list)
    """The pools that the work holds."""
    is_waiting: bool = False
    gives_up_in_ms: int | None = None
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
        if note and note.startswith("background shell"):
            note = "background"  # Its id says nothing to a person, and would crowd out the command.
        return printable(f"[{note}] {label}" if note else label)

    @property
    def age_ms(self) -> int:
        """For how long it has run, or waited."""
        return int(self.entry["ranMs" if "ranMs" in self.entry else "ageMs"])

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
        row.entry, row.is_waiting, row.gives_up_in_ms = entry, True, entry["expiresInMs"]

    running = [row for row in by_work.values() if not row.is_waiting]
    by_id = {row.entry["id"]: row for row in running}
    for tree in trees:
        for id in by_id.keys() & tree.leases:
            by_id[id].memory = (by_id[id].memory or 0) + tree.use.memory
        if innermost := next((id for id in reversed(tree.leases) if id in by_id), None):
            by_id[innermost].pid = min(by_id[innermost].pid or tree.pid, tree.pid)
    waiting = (row for row in by_work.values() if row.is_waiting)
    return running, sorted(waiting, key=lambda row: row.entry.get("place", 0))


def leftovers_of(listing: Listing, running: list[Row]) -> list[Json]:
    """Without those that have a row already, as a background shell that holds a permit does."""
    shown = {row.pid for row in running} | {row["pid"] for row in listing.get("paused", ())}
    return [row for row in listing.get("leftovers", ()) if row["pid"] not in shown]


def command_of(job: Json) -> str:
    """Of a paused command or a leftover. A light one has no kind, so its process is asked."""
    with suppress(psutil.Error, OSError):
        return str(job["kind"] or printable(" ".join(psutil.Process(job["pid"]).cmdline()), 200))
    return "shell command"


def _work_of(entry: Json) -> object:
    """What the entries of one call have in common.

    The id will not do: it is unique only on its connection, and a command gets a second id after a
    permission prompt.
    """
    return entry["session"] or entry["id"], entry["tool"], entry["ticket"]


def is_worth_showing(pool: Json) -> bool:
    """Every session has a pool for its step, and the rows of its calls already say all about it."""
    if parse(pool["name"]).kind == "pause":  # It has a line of its own.
        return False
    return pool.get("shortName") not in ("step", "new-command", "cpus:kind") or pool["overridden"]


def fullness(pool: Json) -> str:
    key, used, limit = parse(pool["name"]).key, pool["used"], pool["limit"]
    return key.share(used, limit) if limit else key.amount(used)
