"""Reads a project for the block, and notes all that it read so that changes are cheap to find."""

import os
import time
from pathlib import Path

from pathspec import GitIgnoreSpec

from .._errors import PermitsError

Stamp = tuple[int, int, int, int] | None
Rules = tuple[tuple[str, GitIgnoreSpec], ...]

# Two writes this close together can leave the same timestamp on a coarse file system.
_TIMESTAMP_GRAIN_NS = 2_000_000_000
_NEVER_SHOWN = frozenset({".git", ".hg", ".svn"})


class Sources:
    def __init__(self, root: Path) -> None:
        self._began = time.time_ns()
        self._stamps: dict[str, Stamp] = {}
        self._root = root.resolve(strict=True)
        self._rules: dict[str, Rules] = {}
        # A project may be a folder inside a repository, whose outer rules still apply.
        above = [self._root, *self._root.parents]
        self._top = next((folder for folder in above if (folder / ".git").exists()), self._root)

    def changed(self) -> bool:
        """True if building again might give other bytes. One stat for each path read."""
        return any(_stamp(path) != stamp for path, stamp in self._stamps.items())

    def list(self, folder: str) -> tuple[list[str], list[str]]:
        """The folders and files in `folder` that git would not ignore. A link counts as a file."""
        path = self._root / folder
        self._note(path)
        folders: list[str] = []
        files: list[str] = []
        try:
            entries = sorted(os.scandir(path), key=lambda entry: entry.name)
        except OSError:
            entries = []
        rules = self._rules_in(path)
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if entry.name not in _NEVER_SHOWN and not _ignored(rules, entry.path, is_folder):
                (folders if is_folder else files).append(entry.name)
        return folders, files

    def read(self, name: str, most: int) -> tuple[str, int]:
        """A file's first `most` bytes as text, and its size. Raises PermitsError with why not."""
        self._note(self._root / name)
        path = Path(os.path.realpath(self._root / name))
        if not path.is_relative_to(self._root):
            raise PermitsError("it is outside the project")
        for step in (path, *path.parents):
            if step == self._root:
                break
            rules = self._rules_in(step.parent)
            if step.name in _NEVER_SHOWN or _ignored(rules, str(step), step != path):
                raise PermitsError("git ignores it")
        if not path.is_file():
            raise PermitsError("it is not a file" if path.exists() else "it does not exist")
        try:
            with path.open("rb") as file:
                data, size = file.read(most), os.fstat(file.fileno()).st_size
        except OSError as error:
            raise PermitsError(str(error.strerror)) from None
        if b"\0" in data:
            raise PermitsError("it is binary, or text that is not UTF-8")
        return data.decode("utf-8-sig", "replace").replace("\r\n", "\n"), size

    def _rules_in(self, folder: Path) -> Rules:
        """Innermost first, since the nearest rule decides."""
        if str(folder) not in self._rules:
            if folder == self._top:
                outer = self._rules_of(folder, folder / ".git" / "info" / "exclude")
            else:
                outer = self._rules_in(folder.parent)
            self._rules[str(folder)] = self._rules_of(folder, folder / ".gitignore") + outer
        return self._rules[str(folder)]

    def _rules_of(self, folder: Path, file: Path) -> Rules:
        # Where the folder is noted, a new .gitignore in it shows in the folder's stamp.
        if file.is_file() or str(file.parent) not in self._stamps:
            self._note(file)
        if not file.is_file():
            return ()
        lines = file.read_text("utf-8-sig", "replace").splitlines()
        return ((os.path.join(folder, ""), GitIgnoreSpec.from_lines(filter(_is_rule, lines))),)  # noqa: PTH118

    def _note(self, path: Path) -> None:
        """Before reading, so that a change during the read is found next time."""
        stamp = _stamp(str(path))
        too_fresh = stamp and abs(self._began - stamp[0]) < _TIMESTAMP_GRAIN_NS
        self._stamps[str(path)] = (0, 0, 0, 0) if too_fresh else stamp


def _stamp(path: str) -> Stamp:
    try:
        found = os.stat(path)  # noqa: PTH116 (pathlib would double the cost of a check)
    except OSError:
        return None
    return found.st_mtime_ns, found.st_ctime_ns, found.st_size, found.st_ino


def _is_rule(line: str) -> bool:
    """git passes over a malformed line, where pathspec would give up on the file."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True


def _ignored(rules: Rules, path: str, is_folder: bool) -> bool:
    for base, spec in rules:
        verdict = spec.check_file(path.removeprefix(base) + "/" * is_folder).include
        if verdict is not None:
            return verdict
    return False
