"""Which repository a folder is in, and which programs it has. Both may block."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

_OWN_PROGRAMS = "node_modules/.bin", ".venv/bin", "venv/bin", ".venv/Scripts", "vendor/bin"


def repository_of(folder: str) -> str:
    """One name for a repository's folders and all its worktrees. Outside one, `folder` itself."""
    for top in (Path(folder), *Path(folder).parents):
        with suppress(OSError, ValueError):
            git = top / ".git"
            if git.is_file():  # In a worktree or a submodule, it points to the real one.
                git = top / git.read_text("utf-8").removeprefix("gitdir:").strip()
            if (git / "commondir").is_file():
                git /= (git / "commondir").read_text("utf-8").strip()
            if (git / "HEAD").is_file():
                git = git.resolve()
                return str(git.parent if git.name == ".git" else git)
    return folder


def all_exist(words: Sequence[str], folders: Sequence[str], path: str) -> bool:
    """Whether each word names a file in one of `folders`, or a program there or on `path`."""
    own = (str(Path(folder, each)) for folder in folders for each in _OWN_PROGRAMS)
    path = os.pathsep.join([path, *own])

    def exists(word: str) -> bool:
        with suppress(OSError, ValueError, RuntimeError):
            is_file = any(Path(folder, Path(word).expanduser()).exists() for folder in folders)
            return is_file or shutil.which(word, path=path) is not None
        return False

    return all(map(exists, words))
