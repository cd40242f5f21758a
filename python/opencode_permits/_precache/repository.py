"""Asks git what it ignores, and notes each file on which the answer depends."""

import os
import subprocess
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from .._errors import PermitsError
from .._text import printable
from .stamps import Stamps

_TIMEOUT = 60
# These say where the user's own config is, as HOME does. Other GIT_* variables are about whatever
# started the sidecar, such as a hook of another repository.
_KEPT_VARIABLES = "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"
_OWN_VARIABLES = {
    "GIT_ALLOW_PROTOCOL": "",  # A partial clone would otherwise fetch what it lacks.
    "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1",  # A project may be mounted inside its repository.
    "GIT_FLUSH": "0",  # check-ignore would otherwise make one write for each path.
    "LC_ALL": "C",
}


def is_repository(folder: Path, stamps: Stamps) -> bool:
    """Whether `folder` has a `.git` that is anything but an empty folder."""
    marker = folder / ".git"
    # Nearly every git command changes the .git folder itself, so HEAD is watched in its place.
    stamps.note(marker / "HEAD" if os.path.isdir(marker) else marker)  # noqa: PTH112
    try:
        return any(marker.iterdir())
    except OSError:
        return os.path.lexists(marker)


class Repository:
    """The rules for the project's `folder`, which is at `path`, and for what is below it."""

    def __init__(self, path: Path, folder: str, stamps: Stamps) -> None:
        self._path, self._folder, self._stamps = path, folder, stamps
        wanted = "index", "info/exclude", "config.worktree", "HEAD"
        flags = [word for name in wanted for word in ("--git-path", name)]
        up, index, *others = self._git("rev-parse", "--show-cdup", *flags).split("\n")[:-1]
        self._index = path / index
        for file in others:
            stamps.note(path / file)
        for outer in path.parents[: up.count("/")]:
            stamps.note(outer / ".gitignore")
        config = self._read_config(top=path / up)
        # Given the index, check-ignore searches all of it for each path, which is too slow. But
        # this kind of sparse checkout can have a .gitignore that is in the index only.
        self._needs_index = (
            config.get("core.sparsecheckout") == "true"
            and config.get("core.sparsecheckoutcone") != "true"
        )

    def keep(self, names: dict[str, list[str]]) -> dict[str, list[str]]:
        """Of the names in each folder, those that git does not ignore."""
        # The "./" stops git from reading a name that starts with a colon as an instruction.
        paths = {
            folder: [f"./{folder[len(self._folder) :]}{name.rstrip('/')}" for name in found]
            for folder, found in names.items()
        }
        ignored = self._ignored(path for group in paths.values() for path in group)
        return {
            folder: [n for n, path in zip(found, paths[folder], strict=True) if path not in ignored]
            for folder, found in names.items()
        }

    def _ignored(self, paths: Iterable[str]) -> set[str]:
        asked = "".join(f"{path}\0" for path in paths)
        if self._needs_index:
            self._stamps.note(self._index)
        index = "--index" if self._needs_index else "--no-index"
        matched = self._git("check-ignore", index, "-z", "--stdin", stdin=asked).split("\0")[:-1]
        return {path for path in matched if path not in self._tracked}

    @cached_property
    def _tracked(self) -> set[str]:
        """The files that match a rule but are tracked, and the folders that lead to them."""
        self._stamps.note(self._index)
        listed = self._git("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
        tracked = set()
        for path in listed.split("\0"):
            while path and f"./{path}" not in tracked:
                tracked.add(f"./{path}")
                path = path.rpartition("/")[0]
        return tracked

    def _read_config(self, top: Path) -> dict[str, str]:
        """Also notes the config files and the global excludes, even those that do not exist yet."""
        home = Path(os.environ.get("HOME") or Path.home())
        xdg = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "git")
        files = {
            Path(os.environ.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig")),
            Path(os.environ.get("GIT_CONFIG_GLOBAL", home / ".gitconfig")),
            xdg / "config",
            xdg / "ignore",
        }
        config = {}
        fields = self._git("config", "-z", "--list", "--show-origin").split("\0")[:-1]
        for origin, setting in zip(fields[::2], fields[1::2], strict=True):
            if origin.startswith("file:"):
                file = top / origin.removeprefix("file:")
                key, _, value = setting.partition("\n")
                config[key] = value
                files.add(file)
                if key == "core.excludesfile" and value:
                    files.add(top / os.path.expanduser(value))  # noqa: PTH111
                elif key.startswith("include") and key.endswith(".path"):
                    files.add(file.parent / os.path.expanduser(value))  # noqa: PTH111
        for file in files:
            self._stamps.note(file)
        return config

    def _git(self, *args: str, stdin: str = "") -> str:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name in _KEPT_VARIABLES or not name.startswith("GIT_")
        }
        try:
            done = subprocess.run(
                # A repository's config can name any program as fsmonitor, and git would run it.
                ["git", "-C", self._path, "-c", "core.fsmonitor=", *args],
                input=os.fsencode(stdin),
                capture_output=True,
                env=inherited | _OWN_VARIABLES,
                timeout=_TIMEOUT,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        except OSError as error:
            raise self._failure(f"git cannot be run ({error.strerror})") from None
        except subprocess.TimeoutExpired:
            raise self._failure(f"git gave no answer in {_TIMEOUT} s") from None
        if done.returncode not in (0, 1):  # check-ignore exits with 1 if nothing is ignored.
            raise self._failure(" ".join(os.fsdecode(done.stderr).split()) or "git failed")
        return os.fsdecode(done.stdout)

    def _failure(self, cause: str) -> PermitsError:
        self._stamps.distrust()  # The cure, such as installing git, may change no noted file.
        return PermitsError(f"cannot tell what git ignores: {printable(cause, 400)}")
