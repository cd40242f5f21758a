"""Matches a pool's globs against each simple command of a shell line."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from .._shell.line import SimpleCommand, read
from .._shell.programs import unaliased

TOO_LARGE = "(a line too large to read)"


class Verdict(NamedTuple):
    """A simple command that one of a pool's globs matched."""

    command: str
    """The spelling that `glob` matched, or `TOO_LARGE`."""
    glob: str
    excluded_by: str | None = None
    """The `!` glob that keeps it out of the pool all the same."""


def first_match(line: str, globs: Iterable[str]) -> str | None:
    """The command that puts the line in the pool, if any does."""
    return next((v.command for v in verdicts(line, globs) if v.excluded_by is None), None)


def verdicts(line: str, globs: Iterable[str]) -> Iterator[Verdict]:
    """One for each command that matched, in the line's order. The order of globs is no matter."""
    globs = list(globs)
    wanted = [glob for glob in globs if not glob.startswith("!")]
    unwanted = [glob for glob in globs if glob.startswith("!")]
    if (parsed := read(line)) is None:
        # It is too large to read, so it takes the pool if a glob's program appears anywhere in it.
        text = _letters_of(line)
        yield from [Verdict(TOO_LARGE, glob) for glob in wanted if _program_of(glob) in text][:1]
        return
    for command in parsed.commands:
        if match := _match(command, wanted):
            exclusion = _match(command, unwanted)
            yield Verdict(*match, excluded_by=exclusion[1] if exclusion else None)


def _match(command: SimpleCommand, globs: list[str]) -> tuple[str, str] | None:
    for spelling in command.spellings:
        text = spelling.lower() if command.any_case else spelling
        for glob in globs:
            for pattern in _patterns(glob, command.any_case):
                # As in opencode's permission rules, "cargo *" also matches a bare "cargo".
                if fnmatchcase(text, pattern) or f"{text} *" == pattern:
                    return spelling, glob
    return None


@lru_cache(maxsize=1024)
def _patterns(glob: str, any_case: bool) -> tuple[str, ...]:
    """The glob, and what it means in the usual spelling: `npm run test*` is also `npm test*`."""
    glob = glob.removeprefix("!").lstrip()
    if any_case:
        glob = glob.lower()
    stem = glob.rstrip("* ")
    program, *arguments = stem.split(" ")
    usual = unaliased([program.lower(), *arguments])
    if arguments and len(usual) == 1:  # or else `pnpm run *` would be all of `pnpm *`
        return (glob,)
    return tuple({glob, " ".join(usual) + glob[len(stem) :]})


def _program_of(glob: str) -> str:
    """Text that a line must have somewhere for the glob to match. It may be empty."""
    return _letters_of(re.split(r"[ *?\[]", glob, maxsplit=1)[0])


def _letters_of(text: str) -> str:
    """Without what may differ between two spellings of one program."""
    for mark in ("\\\n", "\\", "/", '"', "'"):
        text = text.replace(mark, "")
    return text.lower()
