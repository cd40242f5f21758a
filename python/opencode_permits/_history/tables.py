"""The tables of `report` and `top`. A cell is someone else's text, so it is never markup."""

from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.measure import Measurement
from rich.table import Column, Table
from rich.text import Text

from .._text import printable


def table(headings: list[str], rows: list[list[str]]) -> Table:
    """Marks in a heading say how its column is fitted. One with no mark is as wide as it needs.

    `>COUNT` is aligned to the right. `~NAME` is cut from the middle if the table is too wide.
    `TEXT*` shares the width that the others leave, by its number of stars, and is cut at its end.
    """
    columns = [
        Column(
            heading.strip("~>*"),
            justify="right" if heading.startswith(">") else "left",
            no_wrap=not heading.startswith("~"),  # rich narrows only the columns that may wrap
            ratio=heading.count("*") or None,
        )
        for heading in headings
    ]
    expand = any(column.ratio for column in columns)
    drawn = Table(*columns, box=None, expand=expand, pad_edge=False, header_style="bold")
    kinds = [Text if column.no_wrap else _Name for column in columns]
    for row in rows:
        drawn.add_row(*(kind(printable(cell)) for kind, cell in zip(kinds, row, strict=True)))
    return drawn


def plain_lines(drawn: Table, width: int) -> list[str]:
    lines = Console(width=width, height=1, legacy_windows=False).render_lines(drawn)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]


def shortened(name: str, width: int) -> str:
    """Cut from the middle, since names of one kind differ at their ends."""
    shown = name = printable(name)
    keep = min(len(name), width)
    while cell_len(shown) > width:  # A character may take two cells of a terminal.
        keep -= 1
        shown = f"{name[: keep // 2]}…{name[len(name) - (keep + 1) // 2 :]}"
    return shown


class _Name(NamedTuple):
    text: str

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(1, cell_len(self.text))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Text(shortened(self.text, options.max_width))
