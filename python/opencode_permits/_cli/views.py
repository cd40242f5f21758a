"""Draws the ledger for `status` and `top`. Every name in it is someone else's text."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from rich.console import ConsoleDimensions, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from .._text import duration, printable, some

Row = dict[str, Any]
Listing = dict[str, list[Row]]

_BAR = 10


def status_text(listing: Listing) -> str:
    """Plain lines that are never cut, so that names and keys can be copied."""
    lines = [line for pool in listing["pools"] for line in _pool_lines(pool, listing)]
    for title, entries in (("Leases", listing["leases"]), ("Waiting", listing["waiting"])):
        if entries:
            lines += ["", title, *(line for entry in entries for line in _entry_lines(entry))]
    return "\n".join(map(printable, ["Pools", *lines])) if lines else "Nothing is held or waiting."


def _pool_lines(pool: Row, listing: Listing) -> Iterator[str]:
    limit = f"of {pool['limit']}" if pool["limit"] else "(no limit)"
    yield f"  {pool['name']}: {pool['used']} {limit} in use, {pool['waiting']} waiting"
    if "note" in pool:
        yield f"    {pool['note']}"
    if pool["overridden"]:
        yield "    set with `opencode-permits limit`, in place of the configured limits"
        return
    askers: dict[int, dict[str, None]] = {}
    for entry in listing["leases"] + listing["waiting"]:
        for claim in entry["pools"]:
            if claim["name"] == pool["name"]:
                askers.setdefault(claim["limit"], {})[entry["project"] or entry["label"]] = None
    if len(askers) > 1:
        yield "    a grant keeps the smallest limit named by it and the present holders:"
        for named, who in sorted(askers.items()):
            yield f"      {named or 'no limit'} from {some(list(who))}"


def _entry_lines(entry: Row) -> Iterator[str]:
    facts = [f"age {duration(entry['ageMs'])}"]
    if entry["expiresInMs"] is not None:
        facts.append(f"expires in {duration(max(entry['expiresInMs'], 0))}")
    verb = "waits for" if entry["waitingFor"] else "in"
    facts.append(f"{verb} {', '.join(entry['waitingFor'] or _pool_names(entry))}")
    tool = f"{entry['tool']}: " if entry["tool"] not in (None, entry["label"]) else ""
    yield f"  {entry['key']}  {tool}{_what(entry, 100)}  {', '.join(facts)}"
    if entry["session"]:
        yield f"{' ' * len(entry['key'])}    session {entry['session']}, project {entry['project']}"


def top_frame(listing: Listing, stats: Row | None, size: ConsoleDimensions) -> RenderableType:
    if stats is None:
        return Text("No sidecar is running. One starts when opencode or `run` needs it.")
    pools, held, waiting = listing["pools"], listing["leases"], listing["waiting"]
    waits = {row["pool"]: row for row in stats["waits"]}
    # A pool that has just emptied is gone from the ledger, but its waits are still of interest.
    live = {_family(pool) for pool in pools}
    idle = [{"name": name, "used": 0, "limit": None, "waiting": 0} for name in waits.keys() - live]
    pools = sorted(pools + idle, key=lambda pool: (-pool["waiting"], -pool["used"], pool["name"]))
    sections = [
        (
            ["POOL*", "USE", "", "QUEUE", "WAIT p50", "p95"],
            [_pool_cells(pool, waits.get(_family(pool))) for pool in pools],
        ),
        (
            ["LEARNT FOR", "WHAT*"],
            [[_short(p["name"], 32), p["note"]] for p in pools if "note" in p],
        ),
        (["KEY", "HOLDER*", "PROJECT", "POOL", "AGE"], [_entry_cells(e) for e in held]),
        (["KEY", "WAITER*", "PROJECT", "WAITS FOR", "AGE"], [_entry_cells(e) for e in waiting]),
        (
            ["RECLAIMED*", "POOL", "REASON", "AGO"],
            [
                [row["label"], _short(row["pools"][-1]), row["reason"], duration(row["ageMs"])]
                for row in stats["reclaims"][:4]
            ],
        ),
    ]
    sections = [section for section in sections if section[1]]
    shares = _share(size.height - 2 - 2 * len(sections), [len(rows) for _, rows in sections])
    summary = f"{len(held)} held, {len(waiting)} waiting, {stats['grants']} granted"
    parts: list[RenderableType] = [Text(f"opencode-permits {stats['version']}: {summary}", "bold")]
    for (headings, rows), room in zip(sections, shares, strict=True):
        shown = rows if len(rows) <= room else rows[: room - 1]
        parts += [Text(), _table(headings, shown)]
        if len(shown) < len(rows):
            parts.append(Text(f"and {len(rows) - len(shown)} more"))
    return Group(*parts)


def _table(headings: list[str], rows: list[list[str]]) -> Table:
    """The column marked * takes the width that the others leave."""
    columns = (
        Column(heading.rstrip("*"), no_wrap=True, ratio=1 if "*" in heading else None)
        for heading in headings
    )
    table = Table(*columns, box=None, expand=True, pad_edge=False, header_style="bold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def _pool_cells(pool: Row, waits: Row | None) -> list[str]:
    used, limit = pool["used"], pool["limit"]
    filled = min(-(-used * _BAR // limit), _BAR) if limit else 0
    # The end of a session's id is enough to tell its step from the others.
    name = f"{pool['family']}:…{pool['name'][-6:]}" if "family" in pool else pool["name"]
    return [
        _short(name, 60) + (" (overridden)" if pool.get("overridden") else ""),
        f"[{'#' * filled:.<{_BAR}}]",
        f"{used}/{limit}" if limit else str(used),
        str(pool["waiting"]),
        *(duration(waits[key]) if waits else "-" for key in ("p50Ms", "p95Ms")),
    ]


def _entry_cells(entry: Row) -> list[str]:
    return [
        entry["key"],
        _what(entry, 200),
        printable(PurePath(entry["project"] or "-").name, 12),
        printable(",".join(map(_short, entry["waitingFor"] or _pool_names(entry))), 18),
        duration(entry["ageMs"]),
    ]


def _what(entry: Row, width: int) -> str:
    """The note first, so that it is not what gets cut."""
    return (f"[{entry['note']}] " if entry["note"] else "") + printable(entry["label"], width)


def _pool_names(entry: Row) -> list[str]:
    return [claim["name"] for claim in entry["pools"]]


def _short(name: str, width: int = 18) -> str:
    """Cut from the middle, since names of one kind differ at their ends."""
    name = printable(name)
    return name if len(name) <= width else f"{name[: width - 7]}…{name[-6:]}"


def _family(pool: Row) -> str:
    return str(pool.get("family", pool["name"]))


def _share(room: int, wants: list[int]) -> list[int]:
    """Split the screen's rows evenly, passing on what a short section does not need."""
    shares = [1] * len(wants)
    while sum(shares) < room and (short := [i for i, n in enumerate(wants) if shares[i] < n]):
        shares[min(short, key=shares.__getitem__)] += 1
    return shares
