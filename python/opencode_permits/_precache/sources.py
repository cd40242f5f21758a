"""Reads a project for the block, and keeps back what git ignores.

A folder is named by its path in the project with a slash at the end, and the root by "". In a
listing too, the name of a folder ends in a slash. A link counts as a file.
"""

import os
import stat
from collections import defaultdict
from itertools import groupby
from pathlib import Path

from .._errors import PermitsError
from .._text import printable
from .gitignore import Gitignore
from .repository import Repository, is_repository
from .stamps import Stamps

Rules = Repository | Gitignore
Listings = dict[str, list[str]]

_NEVER_SHOWN = frozenset({".git", ".hg", ".svn"})


class Sources:
    def __init__(self, root: Path) -> None:
        """Raises PermitsError if the project is in a repository that git cannot read."""
        self.stamps = Stamps()
        self.warnings: list[str] = []
        self._root = root = root.resolve(strict=True)
        self.stamps.note(root / ".gitignore")
        in_repository = any(is_repository(path, self.stamps) for path in (root, *root.parents))
        self._rules: dict[str, Rules] = {
            "": Repository(root, "", self.stamps) if in_repository else Gitignore(root, None)
        }

    def listings(self, folders: list[str]) -> Listings:
        """The names in each folder that can be read. Many are taken at once, to run git less."""
        by_rules: dict[Rules, Listings] = defaultdict(dict)
        for folder in folders:
            try:
                names = self._scan(folder)
                by_rules[self._rules_in(folder)][folder] = names
            except (OSError, PermitsError) as error:
                self.leave_out(folder, error)
        kept: Listings = {}
        for rules, listings in by_rules.items():
            try:
                kept |= rules.keep(listings)
            except PermitsError as error:
                for folder in listings:
                    self.leave_out(folder, error)
        return kept

    def read(self, name: str, most: int) -> tuple[str, int]:
        """A file's first `most` bytes as text, and its size. Raises PermitsError or OSError."""
        self.stamps.note(self._root / name)
        path = Path(os.path.realpath(self._root / name))
        if not path.is_relative_to(self._root):
            raise PermitsError("it is outside the project")
        try:
            found = path.stat()
        except (FileNotFoundError, NotADirectoryError):
            raise PermitsError("it does not exist") from None
        if not stat.S_ISREG(found.st_mode):
            raise PermitsError("it is not a file")
        if self._is_ignored(path.relative_to(self._root).parts):
            raise PermitsError("git ignores it")
        with path.open("rb") as file:
            data = file.read(most)
        if b"\0" in data:
            raise PermitsError("it is binary, or text that is not UTF-8")
        return data.decode("utf-8-sig", "replace").replace("\r\n", "\n"), found.st_size

    def leave_out(self, name: str, why: Exception | str) -> None:
        cause = why.strerror if isinstance(why, OSError) else why
        self.warnings.append(f"precache leaves out {printable(name or './')}: {cause}")

    def _scan(self, folder: str) -> list[str]:
        self.stamps.note(self._root / folder)
        with os.scandir(self._root / folder) as entries:
            return [
                entry.name + "/" * entry.is_dir(follow_symlinks=False)
                for entry in entries
                if entry.name not in _NEVER_SHOWN
            ]

    def _is_ignored(self, parts: tuple[str, ...]) -> bool:
        """A file is ignored with any folder above it, and each may be in another repository."""
        if not _NEVER_SHOWN.isdisjoint(parts):
            return True
        names = [f"{part}/" for part in parts[:-1]] + [parts[-1]]
        steps = {"".join(names[:depth]): [name] for depth, name in enumerate(names)}
        for rules, folders in groupby(steps, self._rules_in):
            asked = {folder: steps[folder] for folder in folders}
            if rules.keep(asked) != asked:
                return True
        return False

    def _rules_in(self, folder: str) -> Rules:
        if folder not in self._rules:
            path = self._root / folder
            outer = self._rules_in(folder.removesuffix(f"{path.name}/"))
            self.stamps.note(path / ".gitignore")
            if is_repository(path, self.stamps):
                self._rules[folder] = Repository(path, folder, self.stamps)
            elif isinstance(outer, Gitignore):
                self._rules[folder] = Gitignore(path, outer)
            else:
                self._rules[folder] = outer
        return self._rules[folder]
