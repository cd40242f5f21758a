"""Draws work and pools for `status` and `top`. Every name in it is someone else's text."""

from collections.abc import Iterator
from pathlib import PurePath

from rich.console import ConsoleDimensions, Group, RenderableType
from rich.text import Text

from .._history.tables import shortened, table
from .._machine.trees import Tree
from .._pools import parse
from .._text import duration, printable, some
from .rows import Json, Listing, Row, command_of, fullness, is_worth_showing, leftovers_of, rows_of

_BAR = 10


def status_text(listing: Listing, trees: list[Tree]) -> str:
    """Plain lines that are never cut, so that names and keys can be copied."""
    pools = filter(is_worth_showing, listing["pools"])
    running, waiting = rows_of(listing, trees)
    sections = {
        "Running": [line for row in running for line in _row_lines(row)],
        "Paused until there is memory": list(map(_job_line, listing.get("paused", ()))),
        "Waiting": [line for row in waiting for line in _row_lines(row)],
        "Left running (`opencode-permits kill PID` stops one)": list(
            map(_job_line, leftovers_of(listing, running))
        ),
        "Pools": [line for pool in pools for line in _pool_lines(pool, listing)],
    }
    texts = ("\n".join(map(printable, [name, *lines])) for name, lines in sections.items() if lines)
    text = "\n\n".join(texts) or "Nothing is held or waiting."
    return "\n\n".join([*_pause(listing), text])


def _pause(listing: Listing) -> list[str]:
    if (since := listing.get("queuePausedMs")) is None:
        return []
    return [f"New work has been paused for {duration(since)}, until `opencode-permits resume`."]


def _job_line(job: Json) -> str:
    seconds = job.get("estimateSeconds")
    left = "" if seconds is None else f"; about {seconds:.0f} s to go"
    return "  {}  in {}, pid {}, {}, for {}".format(*_job(job)) + left


def _pool_lines(pool: Json, listing: Listing) -> Iterator[str]:
    use = fullness(pool) + ("" if pool["limit"] else " (no limit)")
    yield f"  {pool['name']}: {use} in use, {pool['waiting']} waiting"
    if "note" in pool:
        yield f"    {pool['note']}"
    if pool["overridden"]:
        more = f", for {duration(left)} more" if (left := pool.get("overrideEndsInMs")) else ""
        yield f"    set with `opencode-permits limit`, in place of the configured limits{more}"
        return
    askers: dict[int, dict[str, None]] = {}
    for entry in listing["leases"] + listing["waiting"]:
        for claim in entry["pools"]:
            if claim["name"] == pool["name"]:
                who = entry["project"] or entry.get("machine") or entry["label"]
                askers.setdefault(claim["limit"], {})[who] = None
    if len(askers) > 1:
        yield "    a grant keeps the smallest limit named by it and the present holders:"
        for named, names in sorted(askers.items()):
            yield f"      {named or 'no limit'} from {some(list(names))}"


def _row_lines(row: Row) -> Iterator[str]:
    entry, indent = row.entry, " " * (len(row.entry["key"]) + 4)
    facts = [f"for {duration(row.age_ms)}"]
    if "usualSeconds" in entry and not row.is_waiting:
        facts += [f"usually takes {_usual(row)}"]
    if "machine" in entry:
        facts += [f"on {entry['machine']}"]
    if row.pid:
        facts += [f"pid {row.pid}"]
    if row.memory:
        facts += [_megabytes(row.memory)]
    if row.gives_up_in_ms is not None:
        facts += [f"gives up in {duration(max(row.gives_up_in_ms, 0))}"]
    if row.pools:
        facts += [f"holds {', '.join(row.pools)}"]
    title = f' in "{entry["title"]}"' if "title" in entry else ""
    yield f"  {entry['key']}  {printable(row.what, 200)}{title}  {', '.join(facts)}"
    if row.is_waiting:
        place = f"number {entry['place']} in line" if "place" in entry else "waits"
        yield f"{indent}{place} for {row.reason or 'its turn'}"
    if entry["session"]:
        yield f"{indent}session {entry['session']}, project {entry['project']}"


def top_frame(
    listing: Listing, stats: Json | None, trees: list[Tree], size: ConsoleDimensions
) -> RenderableType:
    pause = [Text(line, "bold reverse", no_wrap=True) for line in _pause(listing)]
    if stats is None:
        return Group(*pause, "No sidecar is running. One starts when opencode or `run` needs it.")
    pools = list(filter(is_worth_showing, listing["pools"]))
    running, waiting = rows_of(listing, trees)
    waits = {row["pool"]: row for row in stats["waits"]}
    # A pool that has just emptied is gone from the ledger, but its waits are still of interest.
    live = {_short_name(pool) for pool in listing["pools"]}
    gone = (name for name in waits.keys() - live if parse(name).kind != "pause")
    idle = [{"name": name, "used": 0, "limit": None, "waiting": 0} for name in gone]
    pools = sorted(pools + idle, key=lambda pool: (-pool["waiting"], -pool["used"], pool["name"]))
    sections = [
        (
            ["POOL*", "USE", "", "QUEUE", "WAIT p50", "p95"],
            [_pool_cells(pool, waits.get(_short_name(pool))) for pool in pools],
        ),
        (
            ["LEARNT FOR", "WHAT*"],
            [[shortened(p["name"], 32), p["note"]] for p in pools if "note" in p],
        ),
        (
            ["KEY", "RUNNING*", "SESSION*", "PID", "MEMORY", "FOR", "USUAL"],
            list(map(_running, running)),
        ),
        (
            ["PAUSED*", "PROJECT*", "PID", "MEMORY", "FOR"],
            list(map(_job, listing.get("paused", ()))),
        ),
        (
            ["KEY", "WAITING*", "SESSION*", "#", "WAITS FOR**", "FOR", "TO GO"],
            list(map(_waiting, waiting)),
        ),
        (
            ["LEFT RUNNING*", "PROJECT*", "PID", "MEMORY", "FOR"],
            list(map(_job, leftovers_of(listing, running))),
        ),
        (["RECLAIMED*", "POOL", "REASON", "AGO"], list(map(_reclaimed, stats["reclaims"][:4]))),
    ]
    sections = [section for section in sections if section[1]]
    shares = _share(
        size.height - 2 - len(pause) - 2 * len(sections), [len(rows) for _, rows in sections]
    )
    summary = f"{len(running)} running, {len(waiting)} waiting, {stats['grants']} granted"
    parts: list[RenderableType] = [Text(f"opencode-permits {stats['version']}: {summary}", "bold")]
    parts += pause
    for (headings, rows), room in zip(sections, shares, strict=True):
        shown = rows if len(rows) <= room else rows[: room - 1]
        parts += [Text(), table(headings, shown)]
        if len(shown) < len(rows):
            parts.append(Text(f"and {len(rows) - len(shown)} more"))
    return Group(*parts)


def _pool_cells(pool: Json, waits: Json | None) -> list[str]:
    used, limit = pool["used"], pool["limit"]
    filled = min(-(-used * _BAR // limit), _BAR) if limit else 0
    return [
        shortened(pool["name"], 60) + (" (overridden)" if pool.get("overridden") else ""),
        f"[{'#' * filled:.<{_BAR}}]",
        fullness(pool),
        str(pool["waiting"]),
        *(duration(waits[key]) if waits else "-" for key in ("p50Ms", "p95Ms")),
    ]


def _running(row: Row) -> list[str]:
    memory = _megabytes(row.memory) if row.memory else "-"
    return [*_names(row), str(row.pid or "-"), memory, duration(row.age_ms), _usual(row)]


def _usual(row: Row) -> str:
    return duration(row.entry["usualSeconds"] * 1000) if "usualSeconds" in row.entry else "-"


def _waiting(row: Row) -> list[str]:
    reason, left = row.reason, "-"
    if "estimateSeconds" in row.entry:  # It ends the reason, where a narrow screen would cut it.
        reason, _, left = reason.removesuffix(" to go").rpartition("; ")
    return [
        *_names(row),
        str(row.entry.get("place", "-")),
        reason,
        duration(row.age_ms),
        left.replace("about ", "~").replace("under ", "<"),
    ]


def _job(row: Json) -> list[str]:
    what, project = command_of(row), PurePath(row["project"]).name
    return [what, project, str(row["pid"]), _megabytes(row["memoryBytes"]), duration(row["ageMs"])]


def _reclaimed(row: Json) -> list[str]:
    return [row["label"], shortened(row["pools"][-1], 18), row["reason"], duration(row["ageMs"])]


def _names(row: Row) -> list[str]:
    session = row.entry.get("title") or PurePath(row.entry["project"] or "-").name
    if machine := row.entry.get("machine"):
        session = machine if session == "-" else f"{machine}: {session}"
    return [row.entry["key"], printable(row.what, 200), session]


def _megabytes(size: float) -> str:
    return f"{max(size / 10**6, 1):,.0f} MB"


def _short_name(pool: Json) -> str:
    return str(pool.get("shortName", pool["name"]))


def _share(room: int, wants: list[int]) -> list[int]:
    """Split the screen's rows evenly, passing on what a short section does not need."""
    shares = [1] * len(wants)
    while sum(shares) < room and (short := [i for i, n in enumerate(wants) if shares[i] < n]):
        shares[min(short, key=shares.__getitem__)] += 1
    return shares
