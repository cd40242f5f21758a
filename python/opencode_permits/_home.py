"""The state folder, where clients find the sidecar. plugin-js/sidecar/launcher.ts reads it too."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ._errors import PermitsError
from ._locks import try_lock, unlock

# Names the work under which a process was started, outermost first.
LEASE_VARIABLE = "OPENCODE_PERMITS_LEASE"


class Endpoint(NamedTuple):
    url: str
    token: str
    pid: int
    version: str


def home(environment: Mapping[str, str] = os.environ) -> Path:
    """Beside opencode's own state, which follows XDG on every platform."""
    if chosen := environment.get("OPENCODE_PERMITS_HOME"):
        return Path(chosen).absolute()
    return xdg_folder("XDG_STATE_HOME", ".local/state", environment) / "opencode-permits"


def xdg_folder(variable: str, usual: str, environment: Mapping[str, str] = os.environ) -> Path:
    """A relative path is ignored, as XDG says. It would name another folder in each process."""
    if (chosen := Path(environment.get(variable, ""))).is_absolute():
        return chosen
    # Git Bash gives its commands a HOME, which Python on Windows does not go by.
    user = environment.get("USERPROFILE" if sys.platform == "win32" else "HOME")
    return Path(user or Path.home(), usual)


def shares_home(environment: Mapping[str, str]) -> bool:
    """Whether a process with this environment would use our state folder."""
    return os.path.realpath(home(environment)) == os.path.realpath(home())


def make_home() -> None:
    home().mkdir(mode=0o700, parents=True, exist_ok=True)


def endpoint_file() -> Path:
    return home() / "sidecar.json"


def lock_file() -> Path:
    return home() / "sidecar.lock"


def store_file() -> Path:
    return home() / "store.sqlite"


def start_file() -> Path:
    """The note about a sidecar that is starting, which _client/launcher.py describes."""
    return home() / "sidecar.start"


def log_file() -> Path:
    return home() / "sidecar.log"


@contextmanager
def sidecar_lock(wait: float = 0) -> Iterator[bool]:
    """Try to take the lock that a sidecar holds all its life, and yield whether that succeeded.

    An OSError in the block is reported as a fault of the state folder.
    """
    try:
        make_home()
        with os.fdopen(os.open(lock_file(), os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            deadline = time.monotonic() + wait
            while not (locked := try_lock(file)) and time.monotonic() < deadline:
                time.sleep(0.02)
            try:
                yield locked
            finally:
                if locked:
                    unlock(file)
    except OSError as error:
        raise _unusable(error) from None


def read_endpoint() -> Endpoint | None:
    """None if the file is missing or damaged: either way, it leads to no sidecar."""
    try:
        found = json.loads(endpoint_file().read_bytes())
        return Endpoint(str(found["url"]), str(found["token"]), int(found["pid"]), found["version"])
    except (OSError, ValueError, KeyError, TypeError, OverflowError):
        return None


def write_atomically(path: Path, data: bytes, mode: int = 0o600) -> None:
    """A reader sees the old file or the new one, never a part."""
    handle, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    draft = Path(name)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
        draft.chmod(mode)
        _replace(path, draft)
    finally:
        draft.unlink(missing_ok=True)


def _replace(path: Path, draft: Path) -> None:
    """Windows refuses for as long as a reader has the file open, which is usually a moment."""
    for _ in range(10 if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(0.02)
    draft.replace(path)


def _unusable(error: OSError) -> PermitsError:
    file = Path(error.filename2 or error.filename or "")
    which = f"{file.name}: " if file.parent == home() else ""
    return PermitsError(
        f"cannot use the state folder {home()} ({which}{error.strerror}); make it writable, with"
        " space to spare, or set OPENCODE_PERMITS_HOME to a folder that is"
    )
