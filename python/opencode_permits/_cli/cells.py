"""Fits a name into a column of a terminal, where a character may take two cells."""

from rich.cells import cell_len

from .._text import printable


def shortened(name: str, width: int) -> str:
    """Cut from the middle, since names of one kind differ at their ends."""
    shown = name = printable(name)
    keep = min(len(name), width)
    while cell_len(shown) > width:
        keep -= 1
        shown = f"{name[: keep // 2]}…{name[len(name) - (keep + 1) // 2 :]}"
    return shown
