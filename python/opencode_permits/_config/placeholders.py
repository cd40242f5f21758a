"""Fills in `{env:NAME}` and `{file:PATH}`.

opencode replaces them as text before it parses, so one can stand unquoted, or for several members.
We do the same, and remember where each was, so that an edit never writes a secret into the file.
"""

import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

# The bounds keep a text of braces that never close from taking quadratic time.
_ENV = re.compile(r"\{env:([^}\n]{1,256})\}")
_FILE = re.compile(r"\{file:((?:\{env:[^}\n]{1,256}\}|[^}\n]){1,1024}+)\}")
_EITHER = re.compile(f"{_ENV.pattern}|{_FILE.pattern}")


class Hole(NamedTuple):
    placeholder: str
    start: int
    end: int
    """Where its value is in the filled text."""


class Filled(NamedTuple):
    text: str
    holes: tuple[Hole, ...] = ()

    def hole_around(self, at: int) -> Hole | None:
        return next((hole for hole in self.holes if hole.start < at < hole.end), None)

    def as_written(self, at: int) -> int:
        """The offset in the file of this offset in the filled text."""
        if hole := self.hole_around(at):
            at = hole.start
        passed = (hole for hole in self.holes if hole.end <= at and hole.start < at)
        return at + sum(len(hole.placeholder) - (hole.end - hole.start) for hole in passed)


def fill(
    text: str, folder: Path, spell: Callable[[str], str] = str, env: Mapping[str, str] = os.environ
) -> Filled:
    """`spell` turns a variable's value into the text that takes its place."""
    pieces, holes, done, length = [], [], 0, 0
    for match in _EITHER.finditer(text):
        if match[1]:
            value = spell(env.get(match[1], ""))
        elif text[text.rfind("\n", 0, match.start()) + 1 : match.start()].lstrip().startswith("//"):
            continue
        else:
            value = escaped(_content_of(match[2], folder, env))
        length += match.start() - done
        holes.append(Hole(match[0], length, length + len(value)))
        pieces += [text[done : match.start()], value]
        done, length = match.end(), length + len(value)
    return Filled("".join(pieces) + text[done:], tuple(holes))


def escaped(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)[1:-1]


def anchored(text: str, folder: Path) -> str:
    """`text`, in which a `{file:…}` that was relative to `folder` holds in any folder."""

    def anchor(match: re.Match[str]) -> str:
        if match[1].startswith(("~/", "{env:")):
            return match[0]
        return f"{{file:{(folder / match[1]).as_posix()}}}"

    return _FILE.sub(anchor, text)


def _content_of(name: str, folder: Path, env: Mapping[str, str]) -> str:
    name = _ENV.sub(lambda match: env.get(match[1], ""), name)
    file = Path.home() / name[2:] if name.startswith("~/") else folder / name
    try:
        return file.read_text("utf-8-sig", "replace").strip()
    except (OSError, ValueError):
        return ""  # As on v2. v1 does not start, and names the file.
