"""The user's builds: finds the one for a source, has it made once, and clears old ones.

Each attempt has a new folder, which counts only once it has the mark `READY`. Building again in
the same folder would be simpler, but pip can outlive a builder that was killed, and write on.
"""

import os
import re
import secrets
import shutil
import time
from contextlib import suppress
from pathlib import Path

from ..._errors import PermitsError
from ..._home import xdg_folder
from ..._locks import remove_unless_held, try_lock
from .environment import Environment
from .source import Source
from .use import READY

_LONGEST_BUILD = 10 * 60
# Projects can list different versions. If each cleared the other's at once, both would be built
# again and again.
_KEPT_UNUSED = 7 * 24 * 3600
_BUILD_NAME = re.compile(r"[0-9a-f]{12}-[0-9a-f]{6}")


class Cache:
    def __init__(self) -> None:
        # Beside opencode's own cache, which follows XDG on every platform.
        self._folder = xdg_folder("XDG_CACHE_HOME", ".cache") / "opencode-permits"
        self._failure = self._folder / "failure"

    def provide(self, source: Source) -> Environment:
        try:
            return self._provide(source)
        except OSError as error:
            raise PermitsError(
                f"cannot build the sidecar in {self._folder} ({error}). Make that folder writable,"
                " with 100 MB free, or set XDG_CACHE_HOME to another"
            ) from None

    def _provide(self, source: Source) -> Environment:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        deadline, earlier_failure = time.monotonic() + _LONGEST_BUILD, self._last_failure()
        with (self._folder / "lock").open("ab") as lock:
            while not try_lock(lock):
                # The holder may be at work on another version, which is no reason to wait.
                if found := self._find(source):
                    return found
                if time.monotonic() > deadline:
                    raise PermitsError(f"a build is stuck; end the process that holds {lock.name}")
                time.sleep(0.2)
            found = self._find(source)
            self._clear_old()
            if found:
                return found
            # Ten hosts with no network would otherwise each wait for all those before them.
            failure = self._last_failure()
            if failure != earlier_failure and failure.startswith(source.key):
                raise PermitsError(failure.partition("\n")[2])
            return self._build(source)

    def _find(self, source: Source) -> Environment | None:
        for mark in sorted(self._folder.glob(f"{source.key}-*/{READY}")):
            if (environment := Environment(mark.parent)).runs():
                os.utime(mark)
                return environment
        return None

    def _build(self, source: Source) -> Environment:
        folder = self._folder / f"{source.key}-{secrets.token_hex(3)}"
        environment = Environment(folder)
        try:
            environment.build(source, self._folder / "build.log", _LONGEST_BUILD)
        except PermitsError as error:
            shutil.rmtree(folder, ignore_errors=True)
            self._failure.write_text(f"{folder.name}\n{error}", "utf-8")
            raise
        (folder / READY).touch()
        return environment

    def _last_failure(self) -> str:
        """The attempt's name, and on the next line why it failed."""
        with suppress(FileNotFoundError):
            return self._failure.read_text("utf-8", "replace")
        return ""

    def _clear_old(self) -> None:
        """Call with the lock held, so that a build with no mark is known to be abandoned."""
        for folder in self._folder.iterdir():
            with suppress(OSError):
                if _BUILD_NAME.fullmatch(folder.name) and _retire(folder / READY):
                    shutil.rmtree(folder)


def _retire(mark: Path) -> bool:
    """The mark goes first, so that a build that is half removed is never taken for whole."""
    if not mark.exists():
        return True
    return time.time() - mark.stat().st_mtime > _KEPT_UNUSED and remove_unless_held(mark)
