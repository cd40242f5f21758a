"""The store's table of what happened: sums for each minute, for each hour, and for all time.

A row for each event would be simpler, but a report would then take as long as the night was busy,
and one busy night would push a month out of the file. Sums grow only with time and with the number
of names, and both of those are bounded here. The sums for all time are never pruned, which is what
keeps the counters of `metrics` from going down.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from sqlite3 import Connection

FORMAT = 1
NO_POOL = "(no pool)"
"""Stands for the pool of a model request that took none."""
OTHER = "(other)"
"""Stands for all the names for which there was no more room."""

MINUTE, HOUR, DAY = 60, 3600, 24 * 3600
ALL_TIME = 0
# How long sums are kept, by the length of their period. The table calls that length a step.
KEPT_FOR = {MINUTE: 2 * DAY, HOUR: 30 * DAY}
MOST_ROWS = 100_000
# How many names each topic may have in one period.
MOST_NAMES = {MINUTE: 500, HOUR: 500, ALL_TIME: 100}
_LONGEST_NAME = 256

SCHEMA = """
    CREATE TABLE IF NOT EXISTS learnt (
        kind TEXT, name TEXT, value TEXT, clock REAL, saved REAL, lapses REAL,
        PRIMARY KEY (kind, name)
    );
    CREATE TABLE IF NOT EXISTS tallies (
        step INTEGER, start INTEGER, topic TEXT, name TEXT, project TEXT, reason TEXT,
        times INTEGER, seconds REAL, cpu_seconds REAL, most REAL, latest INTEGER, at REAL,
        PRIMARY KEY (step, start, topic, name, project, reason)
    ) WITHOUT ROWID;
    -- The periods before `start` were pruned early, to make room.
    CREATE TABLE IF NOT EXISTS horizons (step INTEGER PRIMARY KEY, start INTEGER);
"""
EXISTS = "SELECT 1 FROM sqlite_master WHERE name = 'tallies'"
_ADD = """
    INSERT INTO tallies VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (step, start, topic, name, project, reason) DO UPDATE SET
        times = times + excluded.times,
        seconds = seconds + excluded.seconds,
        cpu_seconds = cpu_seconds + excluded.cpu_seconds,
        most = max(most, excluded.most),
        latest = excluded.latest,
        at = excluded.at
"""

Topic = Literal[
    "pool",
    "ending",
    "project",
    "session",
    "refusal",
    "retry",
    "limit",
    "command",
    "reclaim",
    "guard",
    "server",
]
_FOR_ALL_TIME = frozenset({"pool", "ending", "refusal", "retry", "reclaim"})


class Tally(NamedTuple):
    """One event, or the sum of many that have the same first four fields."""

    topic: Topic
    name: str
    project: str = ""
    reason: str = ""
    """One of a few fixed words. Only `name` and `project` may be a client's text."""
    times: int = 1
    seconds: float = 0
    cpu_seconds: float = 0
    most: float = 0
    """The longest wait, or the highest peak of memory."""
    latest: int | None = None
    """The pool's limit."""
    at: float = 0
    """When it ended, in seconds since 1970."""
    span: float = 0
    """Its `seconds` are spread over this long before `at`."""


@dataclass(slots=True)
class _Sum:
    last: Tally
    times: int = 0
    seconds: float = 0
    cpu_seconds: float = 0
    most: float = 0


def add(database: "Connection", tallies: Iterable[Tally]) -> None:
    for period, sums in _by_period(tallies).items():
        query = "SELECT name, project FROM tallies WHERE step = ? AND start = ? AND topic = ?"
        known, rows = set(database.execute(query, period)), []
        for (name, project, reason), total in sums.items():
            who = _storable(name), _storable(project)
            if len(known) < MOST_NAMES[period[0]]:
                known.add(who)
            numbers = total.times, total.seconds, total.cpu_seconds, total.most
            key = *period, *(who if who in known else (OTHER, "")), reason
            rows.append((*key, *numbers, total.last.latest, total.last.at))
        database.executemany(_ADD, rows)


def prune(database: "Connection", now: float) -> None:
    """Whole periods go, the oldest first, so that what is left still adds up."""
    for step, kept_for in KEPT_FOR.items():
        last_to_go = now - kept_for - step
        query = "SELECT start FROM tallies WHERE step = ? ORDER BY start DESC LIMIT 1 OFFSET ?"
        if surplus := database.execute(query, [step, MOST_ROWS]).fetchone():
            last_to_go = max(last_to_go, surplus[0])
            database.execute("REPLACE INTO horizons VALUES (?, ?)", [step, last_to_go + step])
        database.execute("DELETE FROM tallies WHERE step = ? AND start <= ?", [step, last_to_go])


def _by_period(
    tallies: Iterable[Tally],
) -> dict[tuple[int, int, Topic], dict[tuple[str, str, str], _Sum]]:
    periods: dict[tuple[int, int, Topic], dict[tuple[str, str, str], _Sum]] = defaultdict(dict)
    for tally in tallies:
        key = tally.name, tally.project, tally.reason
        for step, start, share, ends_here in _periods_of(tally):
            sums = periods[step, start, tally.topic]
            if (total := sums.get(key)) is None:
                total = sums[key] = _Sum(tally)
            total.last = tally
            total.seconds += tally.seconds * share
            if ends_here:
                total.times += tally.times
                total.cpu_seconds += tally.cpu_seconds
                total.most = max(total.most, tally.most)
    return periods


def _periods_of(tally: Tally) -> Iterator[tuple[int, int, float, bool]]:
    """The step and start of each, its share of the seconds, and whether the event ended in it."""
    if tally.topic in _FOR_ALL_TIME:
        yield ALL_TIME, 0, 1, True
    began = tally.at - tally.span
    for step, kept_for in KEPT_FOR.items():
        first, last = (int(t // step * step) for t in (max(began, tally.at - kept_for), tally.at))
        for start in range(first, last + 1, step):
            overlap = min(start + step, tally.at) - max(start, began)
            yield step, start, overlap / tally.span if tally.span else 1, start == last


def _storable(text: str) -> str:
    """JSON can carry half of a surrogate pair, which SQLite refuses."""
    return text[:_LONGEST_NAME].encode(errors="replace").decode()
