"""The record of starts, through which all of a user's clients start one sidecar between them.

The shim has no file locks, so a client claims a start by creating the file with the next number
in the folder `starts`. It writes the new process's pid there, and on a second line why that
process failed, if it did. A sidecar that has taken the lock writes its pid in `locked`, and
removes the folder once it listens. plugin-js/sidecar/starts.ts does the same for the shim.

Only the lock keeps sidecars from running side by side. This keeps their starts from starving each
other, so a race that lets a second one start does no harm.
"""

import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from .._home import locked_start_file, make_home, starts_folder


class Start(NamedTuple):
    number: int
    pid: int | None
    """None until its starter has made the process."""
    over: bool
    locked: bool = False
    complaint: str | None = None


def latest() -> Start:
    number = max(_numbers(), default=0)
    pid, _ = _read(locked_start_file().name)
    if pid and _serves(pid):
        return Start(number, pid, over=False, locked=True)
    pid, complaint = _read(str(number))
    over = not number or bool(complaint) or (pid is not None and not _serves(pid))
    return Start(number, pid, over, complaint=complaint)


def claim(number: int) -> bool:
    """Whether this process is the one to make that start."""
    try:
        make_home()
        starts_folder().mkdir(exist_ok=True)
    except OSError:
        return True  # The sidecar will say what is wrong with the folder.
    try:
        (starts_folder() / str(number)).touch(exist_ok=False)
    except OSError as error:
        return not isinstance(error, FileExistsError)
    numbers = _numbers()
    for earlier in (each for each in numbers if each < number):
        with suppress(OSError):
            (starts_folder() / str(earlier)).unlink()
    # A process that was held up can claim a number that has been used and removed since.
    return all(each <= number for each in numbers)


def record(number: int, pid: int, complaint: str = "") -> None:
    file = starts_folder() / str(number)
    # The file may be gone, or by now belong to a later start.
    if _read(file.name)[0] in (None, pid):
        with suppress(OSError), file.open("r+b") as opened:
            opened.write(f"{pid}\n{complaint}".encode())


def effort(pid: int) -> float:
    """A number that changes for as long as the process works, or a wrapper's children do."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        # Other systems call nearly every process running, and a stuck one would never be found.
        if psutil.LINUX and process.status() == psutil.STATUS_RUNNING:
            return time.monotonic()  # It may be waiting for a core, which is no fault of its own.
        tree = [process, *process.children(recursive=True)]
        return sum(sum(member.cpu_times()[:4]) for member in tree)
    return time.monotonic()  # One of them has just ended.


def _serves(pid: int) -> bool:
    """The pid may be another program's by now. A process has no words while it is in `exec`."""
    # On macOS psutil can raise the other two for a process that it may not read.
    with suppress(psutil.Error, OSError, SystemError):
        process = psutil.Process(pid)
        words = process.cmdline()
        return "serve" in words if words else process.status() != psutil.STATUS_ZOMBIE
    return False


def _numbers() -> list[int]:
    try:
        return [int(file.name) for file in starts_folder().iterdir() if file.name.isdecimal()]
    except OSError:
        return []


def _read(name: str) -> tuple[int | None, str | None]:
    try:
        pid, _, complaint = (starts_folder() / name).read_bytes().partition(b"\n")
        return abs(int(pid)), complaint.decode(errors="replace") or None
    except (OSError, ValueError):
        return None, None
