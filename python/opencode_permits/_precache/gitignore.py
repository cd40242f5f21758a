"""Applies .gitignore files outside any repository, where there may be no git to ask.

Each glob is matched against one name with `fnmatch`, which never backtracks for long. Libraries
that match whole paths take `!*/` to mean everything in every folder, and git does not.
"""

import fnmatch
import glob
import re
from dataclasses import dataclass, replace
from pathlib import Path

# What git spells differently from fnmatch: an escaped character, a set, and trailing spaces.
_SYNTAX = re.compile(r"\\(.)|\[([!^]?)(\]?(?:\[:\w+:\]|[^\]])*+)(\]?)| ++")
_CLASSES = {
    "[:alnum:]": "0-9A-Za-z",
    "[:alpha:]": "A-Za-z",
    "[:digit:]": "0-9",
    "[:lower:]": "a-z",
    "[:upper:]": "A-Z",
    "[:xdigit:]": "0-9A-Fa-f",
}


@dataclass(frozen=True)
class _Rule:
    globs: tuple[str, ...]
    """One for each step of a path, starting from the folder that the rule is now applied in."""
    folders_only: bool
    ignores: bool

    def inside(self, name: str) -> "list[_Rule]":
        """What is left of the rule after a step into the folder `name`."""
        first, rest = self.globs[0], self.globs[1:]
        if first == "**":
            return [self, *replace(self, globs=rest).inside(name)]
        return [replace(self, globs=rest)] if rest and fnmatch.fnmatchcase(name, first) else []

    def matches(self, names: set[str], all_names: str) -> set[str]:
        if self.globs[:-1] not in ((), ("**",)):
            return set()
        # Most rules fit nothing in a folder. One search for their plain text shows that quickly.
        if max(re.split(r"\[.*|[*?]", self.globs[-1]), key=len) not in all_names:
            return set()
        match = re.compile(fnmatch.translate(self.globs[-1])).match
        return {
            name
            for name in names
            if match(name.rstrip("/")) and (name.endswith("/") or not self.folders_only)
        }


class Gitignore:
    """The rules for one folder: those that it inherits from `outer`, and then its own."""

    def __init__(self, path: Path, outer: "Gitignore | None") -> None:
        file = path / ".gitignore"
        text = file.read_text("utf-8-sig", "surrogateescape") if file.is_file() else ""
        rules = [left for rule in outer._rules for left in rule.inside(path.name)] if outer else []
        rules += filter(None, map(_parse, text.split("\n")))
        # Of rules that are equal, only the last can decide anything.
        self._rules: list[_Rule] = [*dict.fromkeys(reversed(rules))][::-1]

    def keep(self, names: dict[str, list[str]]) -> dict[str, list[str]]:
        """Of the names in this folder, those that git would not ignore."""
        return {folder: self._keep(found) for folder, found in names.items()}

    def _keep(self, names: list[str]) -> list[str]:
        kept: list[str] = []
        undecided, all_names = set(names), "/".join(names)
        for rule in reversed(self._rules):  # The last rule that matches a name decides.
            matched = rule.matches(undecided, all_names)
            undecided -= matched
            if not rule.ignores:
                kept += matched
        return [*kept, *undecided]


def _parse(line: str) -> _Rule | None:
    """None for a comment, and for a line that git would never match."""
    try:
        pattern = _SYNTAX.sub(_for_fnmatch, line.removeprefix("!"))
    except ValueError:
        return None
    path = pattern.removesuffix("/")
    steps = [re.sub(r"^\*{3,}$", "**", step) for step in path.removeprefix("/").split("/")]
    if line.startswith("#") or "" in steps:
        return None
    if "/" not in path:  # A rule with no slash inside applies at any depth.
        steps.insert(0, "**")
    if steps[-1] == "**":
        steps.append("*")
    globs = [step for n, step in enumerate(steps) if steps[n : n + 2] != ["**", "**"]]
    return _Rule(tuple(globs), pattern.endswith("/"), not line.startswith("!"))


def _for_fnmatch(found: re.Match[str]) -> str:
    escaped, negation, members, closing = found.groups()
    if escaped:
        return glob.escape(escaped)
    if members is None:
        return "" if found.end() == len(found.string) else found[0]
    if not closing:
        raise ValueError("the set is never closed")
    for name, ranges in _CLASSES.items():
        members = members.replace(name, ranges)
    return f"[{'!' if negation else ''}{members.replace('/', '')}]"
