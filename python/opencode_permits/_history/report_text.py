"""Draws a report in 80 columns. Every name in it is someone else's text."""

import textwrap
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from .._pools import parse
from .._text import duration, printable
from .report import Row
from .tables import plain_lines, table

_WIDTH = 80
_MOST_ROWS = 5
_BAR = 24
_SET_BY = {"user": "you", "override": "`limit`", "run": "`run`", "sidecar": "-"}
_MEANINGS = {"cap": "too many at once", "quota": "over a quota", "final": "other"}


def report_text(report: Row) -> str:
    parts = [_summary(report), _suggestion(report["suggestion"]), *_tables(report)]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _summary(report: Row) -> list[str]:
    since = f"Since {datetime.fromisoformat(report['since']):%a %d %b %H:%M}"
    if not report["waits"]:
        return [f"{since}, nothing has waited.", "What waits now is in `opencode-permits status`."]
    text = (
        f"{since}, {_some(report['waits'], 'wait')} took {duration(report['waitedMs'])}, added up."
    )
    text += f" The longest took {duration(report['longestMs'])}."
    for key, how in (("timeouts", "a timeout"), ("interrupts", "an interrupt")):
        text += f" {report[key]:,} ended in {how}." if report[key] else ""
    return textwrap.wrap(text, _WIDTH)


def _suggestion(suggestion: Row | None) -> list[str]:
    if suggestion is None:
        return []
    lines = textwrap.wrap(printable(suggestion["text"]), _WIDTH, break_on_hyphens=False)
    # It is never cut or wrapped, so that it can be copied.
    return [*lines, f"  {printable(suggestion['paste'])}"] if suggestion["paste"] else lines


def _tables(report: Row) -> Iterator[list[str]]:
    yield _table(
        ["~POOL", ">WAITED", ">WAITS", ">LONGEST", ">LIMIT", "SET BY"],
        [
            [
                r["pool"],
                *_waited(r),
                parse(r["pool"]).key.amount(r["limit"]) if r["limit"] else "-",
                _SET_BY.get(r["setBy"], r["setBy"]),
            ]
            for r in report["pools"]
        ],
    )
    yield _timeline(report["timeline"])
    yield _table(
        ["~PROJECT", ">WAITED", ">WAITS", ">LONGEST"],
        [[_folder(r["project"]), *_waited(r)] for r in report["projects"]],
    )
    yield _table(
        ["~SESSION", ">WAITED", ">WAITS", ">LONGEST", "~PROJECT"],
        [[r["session"], *_waited(r), _last_part(r["project"])] for r in report["sessions"]],
    )
    yield _table(
        ["~HEAVIEST COMMAND", ">MEMORY", ">CORES", ">RUNS", ">RAN FOR", "~PROJECT"],
        [
            [
                r["kind"],
                f"{r['peakBytes'] / 1e6:,.0f} MB",
                f"{r['meanCores']:.1f}",
                f"{r['runs']:,}",
                duration(r["ranMs"]),
                _last_part(r["project"]),
            ]
            for r in report["commands"]
        ],
    )
    yield _table(
        ["~OUTGREW ITS ROOM", ">PAUSES", ">STOPS", ">OVERRUNS", "~PROJECT"],
        [
            [
                r["kind"],
                *(f"{r[key]:,}" for key in ("pauses", "stops", "overruns")),
                _last_part(r["project"]),
            ]
            for r in report["guard"]
        ],
    )
    yield _table(
        ["~REFUSED AT", ">TIMES", ">RETRIES", "~WHY"],
        [
            [r["pool"], f"{r['count']:,}", f"{r['retries']:,}", _meanings(r["meanings"])]
            for r in report["refusals"]
        ],
    )
    yield _table(
        ["~LOCAL MODEL", ">PROMPT TOKENS", ">FROM CACHE", ">SWAPS"],
        [
            [
                r["model"],
                f"{r['promptTokens']:,}",
                f"{r['cachedTokens'] / r['promptTokens']:.0%}" if r["promptTokens"] else "-",
                f"{r['swaps']:,}",
            ]
            for r in report["servers"]
        ],
    )
    yield _table(
        ["~LEARNT FOR", ">LIMIT", ">CHANGES", "~FROM"],
        [
            [r["pool"], str(r["limit"]), f"{r['changes']:,}", r["learntFrom"]]
            for r in report["limits"]
        ],
    )
    yield _table(
        ["~RECLAIMED FROM", ">TIMES", "~WHY"],
        [[r["pool"], f"{r['count']:,}", r["reason"]] for r in report["reclaims"]],
    )


def _timeline(bars: list[Row]) -> list[str]:
    most = max((bar["waitedMs"] for bar in bars), default=0)
    if len(bars) < 2 or not most:
        return []
    rows = [
        [
            f"{datetime.fromisoformat(bar['since']):%a %d %H:%M}",
            duration(bar["waitedMs"]) if bar["waitedMs"] else "-",
            "#" * -(-bar["waitedMs"] * _BAR // most),
            bar["pool"] or "",
        ]
        for bar in bars
    ]
    return _table(["FROM", ">WAITED", "", "~MOSTLY FOR"], rows, most=len(rows))


def _table(headings: list[str], rows: list[list[str]], most: int = _MOST_ROWS) -> list[str]:
    lines = plain_lines(table(headings, rows[:most]), _WIDTH) if rows else []
    return [*lines, "and more, in --json"] if rows[most:] else lines


def _waited(row: Row) -> list[str]:
    return [duration(row["waitedMs"]), f"{row['waits']:,}", duration(row["longestMs"])]


def _meanings(counts: dict[str, int]) -> str:
    commonest_first = sorted(counts, key=counts.__getitem__, reverse=True)
    return ", ".join(_MEANINGS.get(word, word) for word in commonest_first)


def _folder(project: str | None) -> str:
    if project is None:
        return "(`run` and other clients)"
    path = Path(project)
    return str("~" / path.relative_to(Path.home())) if Path.home() in path.parents else project


def _last_part(project: str | None) -> str:
    return (Path(project).name or project) if project else "-"


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
