"""Builds the JSON of `report`. Its keys are public, and docs/cli.md lists them."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, TypeVar

from .._store.archive import Archive, Window
from .._store.tallies import DAY, HOUR, MINUTE, OTHER, Tally
from .advice import suggestion

Row = dict[str, Any]
T = TypeVar("T")

_MOST_ROWS = 20
_MOST_BARS = 12
_BAR_WIDTHS = [
    *(n * MINUTE for n in (1, 2, 5, 10, 15, 30)),
    *(n * HOUR for n in (1, 2, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 3)),
]


def build(archive: Archive, since: float, now: float) -> Row:
    window = archive.window(since, now)
    topics: dict[str, list[Tally]] = defaultdict(list)
    for tally in archive.sums(window):
        topics[tally.topic].append(tally)
    # Each wait is in exactly one project, where it may be in several pools and in no session.
    waits, advice = topics["project"], suggestion(topics)
    return {
        "since": _time(window.since),
        "until": _time(window.until),
        **_waited(waits),
        **_endings(waits),
        "pools": _pools(topics["pool"], topics["ending"]),
        "projects": [
            {"project": same[0].name or None, **_waited(same)}
            for same in _most(_by_name(waits).values(), _seconds)
        ],
        "sessions": [
            {"session": same[0].name, "project": same[0].project or None, **_waited(same)}
            for same in _most(_by_name(topics["session"]).values(), _seconds)
        ],
        "commands": _commands(topics["command"]),
        "guard": _guard(topics["guard"]),
        "refusals": _refusals(topics["refusal"], topics["retry"]),
        "servers": [_server(same) for same in _most(_by_name(topics["server"]).values(), _times)],
        "limits": [_limit(same) for same in _most(_by_name(topics["limit"]).values(), _times)],
        "reclaims": [
            {"pool": each.name, "reason": each.reason, "count": each.times}
            for each in _most(topics["reclaim"], lambda each: each.times)
        ],
        "timeline": _timeline(archive.waits_over_time(window), window),
        "suggestion": advice and advice._asdict(),
    }


def _pools(shares: list[Tally], endings: list[Tally]) -> list[Row]:
    rows, endings_of = [], _by_name(endings)
    for same in _most(_by_name(shares).values(), _seconds):
        main = max(same, key=lambda share: share.seconds)
        ended = endings_of[main.name]
        limit = None if main.name == OTHER else main.latest or None
        row = {"pool": main.name, "limit": limit, "setBy": main.reason, **_waited(same)}
        rows.append(row | {"waits": _times(ended), **_endings(ended)})
    return rows


def _commands(commands: list[Tally]) -> list[Row]:
    return [
        {
            "kind": each.name,
            "project": each.project or None,
            "runs": each.times,
            "peakBytes": round(each.most),
            "meanCores": round(each.cpu_seconds / each.seconds, 2) if each.seconds else 0,
            "ranMs": _ms(each.seconds),
        }
        for each in _most(commands, lambda each: each.most)
    ]


def _guard(events: list[Tally]) -> list[Row]:
    by_command = defaultdict(list)
    for each in events:
        by_command[each.name, each.project].append(each)
    return [
        {"kind": same[0].name, "project": same[0].project or None}
        | {f"{event}s": _times(same, event) for event in ("pause", "stop", "overrun")}
        for same in _most(by_command.values(), _times)
    ]


def _refusals(refusals: list[Tally], retries: list[Tally]) -> list[Row]:
    retries_of = _by_name(retries)
    return [
        {
            "pool": same[0].name,
            "count": _times(same),
            "meanings": {each.reason: each.times for each in same},
            "retries": _times(retries_of[same[0].name]),
        }
        for same in _most(_by_name(refusals).values(), _times)
    ]


def _server(same: list[Tally]) -> Row:
    cached = _times(same, "cached")
    tokens = {"promptTokens": cached + _times(same, "read"), "cachedTokens": cached}
    return {"model": same[0].name, **tokens, "swaps": _times(same, "swap")}


def _limit(same: list[Tally]) -> Row:
    last = max(same, key=lambda each: each.at)
    learnt = {"limit": last.latest, "learntFrom": last.reason, "at": _time(last.at)}
    return {"pool": last.name, **learnt, "changes": _times(same)}


def _timeline(waits: list[tuple[int, str, float]], window: Window) -> list[Row]:
    """From the first wait to the last, in bars that begin at round times of the user's clock."""
    if not waits:
        return []
    first, last = waits[0][0], waits[-1][0]
    offset = time.localtime(last).tm_gmtoff // window.step * window.step
    for width in (width for width in _BAR_WIDTHS if width >= window.step):
        origin = first - (first + offset) % width
        if last - origin < _MOST_BARS * width:
            break
    bars: list[dict[str, float]] = [defaultdict(float) for _ in range(origin, last + 1, width)]
    for start, pool, seconds in waits:
        bars[(start - origin) // width][pool] += seconds
    return [
        {
            "since": _time(origin + number * width),
            "until": _time(origin + (number + 1) * width),
            "waitedMs": _ms(sum(pools.values())),
            "pool": max(pools, key=pools.__getitem__, default=None),
        }
        for number, pools in enumerate(bars)
    ]


def _waited(same: list[Tally]) -> Row:
    longest = max((each.most for each in same), default=0)
    return {"waitedMs": _ms(_seconds(same)), "waits": _times(same), "longestMs": _ms(longest)}


def _endings(same: list[Tally]) -> Row:
    return {"timeouts": _times(same, "timeout"), "interrupts": _times(same, "interrupt")}


def _by_name(tallies: list[Tally]) -> dict[str, list[Tally]]:
    groups = defaultdict(list)
    for tally in tallies:
        groups[tally.name].append(tally)
    return groups


def _most(rows: Iterable[T], size: Callable[[T], float]) -> list[T]:
    return sorted(rows, key=size, reverse=True)[:_MOST_ROWS]


def _seconds(same: list[Tally]) -> float:
    return sum(each.seconds for each in same)


def _times(same: list[Tally], reason: str | None = None) -> int:
    return sum(each.times for each in same if reason in (None, each.reason))


def _ms(seconds: float) -> int:
    return round(seconds * 1000)


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")
