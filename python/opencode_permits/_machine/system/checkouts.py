"""Which repository a folder is in. It may block."""

from contextlib import suppress
from pathlib import Path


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
