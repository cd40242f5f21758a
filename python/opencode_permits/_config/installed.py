"""Which opencode is installed."""

import json
import re
import shutil
import subprocess
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from .._home import home, make_home, write_atomically
from .paths import Host

Version = tuple[int, ...]

_FILE = "opencode-version.json"
# A version manager can switch versions without touching the file on PATH.
_KEPT_SECONDS = 60


def version_of(program: str = "opencode") -> Version | None:
    if (path := shutil.which(program)) is None:
        return None
    try:
        done = subprocess.run(
            [path, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(rb"(\d+)\.(\d+)\.(\d+)", done.stdout)
    return tuple(map(int, found.groups())) if found else None


def host_of(version: Version | None) -> Host | None:
    return None if version is None else "v2" if version >= (2,) else "v1"


def installed_host() -> Host | None:
    """The opencode on PATH. Unlike `remembered_host`, this writes nothing."""
    program = _program()
    return host_of(_version(program, time.time() // _KEPT_SECONDS)) if program else None


def remembered_host() -> Host | None:
    """Asks once for a crowd of `run`s, which would otherwise all start an opencode at once."""
    if (program := _program()) is None:
        return None
    if (version := _kept(program)) is not None:
        return host_of(version or None)
    from filelock import FileLock  # It imports asyncio, which a waiting `run` does without.

    try:
        make_home()
        with FileLock(home() / "opencode-version.lock", timeout=40):
            if (version := _kept(program)) is None:
                version = version_of() or ()
                answer = {"program": program, "at": time.time(), "version": version}
                write_atomically(home() / _FILE, json.dumps(answer).encode())
    except OSError:  # The state folder cannot be written.
        return installed_host()
    return host_of(version or None)


def _program() -> str | None:
    """The path and time of the opencode on PATH, which together change when it is replaced."""
    with suppress(OSError):
        return (path := shutil.which("opencode")) and f"{path} {Path(path).stat().st_ctime_ns}"
    return None


@lru_cache(maxsize=1)  # `top` asks for each frame. `_minute` makes the cache expire.
def _version(program: str, _minute: float) -> Version | None:
    return version_of() if (kept := _kept(program)) is None else kept or None


def _kept(program: str) -> Version | None:
    """The last answer, if it is fresh. It is empty if opencode gave no version."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        kept = json.loads((home() / _FILE).read_bytes())
        if kept["program"] == program and 0 <= time.time() - kept["at"] < _KEPT_SECONDS:
            return tuple(map(int, kept["version"]))
    return None
