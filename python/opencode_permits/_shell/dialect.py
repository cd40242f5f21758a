"""Chooses how to read a line, since the sidecar is not told which shell will run it.

Bash is assumed until the line shows otherwise. Taking the commands of both readings would be
simpler, but the wrong one would defeat exclusions: bash finds `cargo --version }` in
`if ($?) { cargo --version }`.
"""

import re
from typing import NamedTuple

from .budget import Budget
from .posix import PosixReader

# The first two words of a command that makes no sense to bash.
_WINDOWS_COMMAND = re.compile(
    r"[A-Z][a-z]++(?:[A-Z][a-z]++)?+-[A-Z][A-Za-z]++ |\$[\w:.]++ ?\+?=|@[A-Za-z]|\[[\w.]++\]::"
    r"|(?i:(?:cmd|cmd\.exe|rem|if|for|try|foreach|%|\?|[a-z]++-(?:object|command|location)) )"
)
_WINDOWS_PATH = re.compile(
    r"""["']?(?:[A-Za-z]:|\.\.?|~|%\w++%|\$env:\w++)\\(?![*+]|\.\W)|[\w.-]++\\(?:\w[\w.\\]|\.bin\\)"""
)


class Script(NamedTuple):
    commands: list[list[str]]
    readable: bool
    windows: bool


def split(text: str, budget: Budget, windows: bool = False) -> Script:
    """`windows` says that the text is known to be for PowerShell or cmd."""
    if windows:
        return _as_windows(text, budget)
    posix = PosixReader(text, budget)
    posix.read()
    if _looks_like_windows(posix) and (script := _as_windows(text, budget)).readable:
        return script
    return Script([words for words in posix.commands if words], posix.readable, windows=False)


def _looks_like_windows(posix: PosixReader) -> bool:
    if posix.surely_posix and posix.readable:
        return False
    for words in posix.commands:
        # A caret continues a line of cmd.
        if _WINDOWS_COMMAND.match(" ".join(words[:2]) + " ") or words[-1:] == ["^"]:
            return True
    if posix.surely_posix:
        return False
    return not posix.readable or any(map(_WINDOWS_PATH.match, posix.escaped))


def _as_windows(text: str, budget: Budget) -> Script:
    from .windows import WindowsReader  # whose patterns most sidecars never need to compile

    reader = WindowsReader(text, budget)
    reader.read()
    return Script(reader.commands, reader.readable, windows=True)
