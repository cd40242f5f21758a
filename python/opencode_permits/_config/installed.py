"""Which opencode is installed."""

import json
import re
import shutil
import subprocess
import time
from contextlib import suppress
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
    """Asks once for a crowd of `run`s, which would otherwise all start an opencode at once."""
    if (path := shutil.which("opencode")) is None:
        return None
    try:
        program = f"{path} {Path(path).stat().st_ctime_ns}"
        version = _kept(program)
        if version is None:
            from filelock import FileLock  # It imports asyncio, which a waiting `run` does without.

            make_home()
            with FileLock(home() / "opencode-version.lock", timeout=40):
                version = _kept(program)
                if version is None:
                    version = version_of() or ()
                    answer = {"program": program, "at": time.time(), "version": version}
                    write_atomically(home() / _FILE, json.dumps(answer).encode())
    except OSError:  # The state folder cannot be written.
        version = version_of()
    return host_of(version or None)


def _kept(program: str) -> Version | None:
    """The last answer, if it is fresh. It is empty if opencode gave no version."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        kept = json.loads((home() / _FILE).read_bytes())
        if kept["program"] == program and 0 <= time.time() - kept["at"] < _KEPT_SECONDS:
            return tuple(map(int, kept["version"]))
    return None
