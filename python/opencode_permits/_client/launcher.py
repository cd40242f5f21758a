"""Watches the sidecar that is starting, and starts one if none is.

The sidecar's lock alone decides which process becomes the sidecar, so an extra start does no
harm. But when hundreds of clients lose their sidecar together, hundreds of starts would starve
each other. So whoever starts one first takes the lock for a moment, and leaves a note that tells
the others to wait. The note then names the new process, and later says why it failed, if it did.
Only a holder of the lock writes the note, and a sidecar empties it once it listens.
"""

import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from .._errors import PermitsError
from .._home import sidecar_lock, start_file
from .._timing import patience

# After a note is written, nobody starts another sidecar for this long.
_RETRY_AFTER = 1.0


class _Note(NamedTuple):
    written: float = 0.0
    pid: int = 0
    complaint: str = ""


class Launcher:
    def __init__(self) -> None:
        # The sidecar that was starting at the last look, and whether it was making progress.
        self.process: psutil.Process | None = None
        self.starting = False
        # Why the last start failed, if it did.
        self.complaint = ""
        self._note = _read_note()
        self._effort = self._sampled_at = self._moved_at = 0.0
        self._watcher: threading.Thread | None = None

    @property
    def is_starter(self) -> bool:
        return self._watcher is not None and self._watcher.is_alive()

    def look(self) -> None:
        note, now = _read_note(), time.monotonic()
        if note != self._note:  # A complaint from before this search may no longer be true.
            self._note, self.complaint = note, note.complaint or self.complaint
        process = _process_of(note)
        if process != self.process:
            self.process, self._sampled_at, self._moved_at = process, now, now
        # Sample seldom, since hundreds of clients may be watching.
        if process and now - self._sampled_at > patience() / 4:
            effort, self._sampled_at = _effort(process), now
            if effort != self._effort:
                self._effort, self._moved_at = effort, now
        self.starting = process is not None and now - self._moved_at < patience()

    def launch(self) -> None:
        """Start a sidecar, unless one is running or starting, or was tried a moment ago."""
        if self.process or self.is_starter or abs(time.time() - self._note.written) < _RETRY_AFTER:
            return
        try:
            with sidecar_lock() as locked:
                if not locked or _read_note() != self._note:
                    return
                start_file().write_text("0")
        except PermitsError as error:
            self.complaint = str(error)
        else:
            self._watcher = threading.Thread(target=self._run, daemon=True)
            self._watcher.start()

    def _run(self) -> None:
        # A package's build is run isolated, so that a project's PYTHONPATH cannot reach into it.
        flag = "-I" if sys.flags.isolated else "-P"
        try:
            process = subprocess.Popen(
                [sys.executable, flag, "-m", "opencode_permits", "serve", "--background"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                errors="replace",
                start_new_session=True,
                # On Windows it gets a console of its own with no window, which its children share.
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        except OSError as error:
            self.complaint = f"cannot start {sys.executable} ({error.strerror})"
        else:
            _write_note(str(process.pid))
            said = process.communicate()[1].strip().rpartition("\n")[2]
            # A sidecar that has listened has emptied the note, and its end is no failed start.
            if not (process.returncode and _read_note().written):
                return
            self.complaint = said.removeprefix("Error: ") or (
                f"it ended with status {process.returncode} as it started"
            )
        _write_note(f"0\n{self.complaint}")
        # Let other clients try first: the fault may lie in this install or its environment.
        time.sleep(2 * _RETRY_AFTER)


def starting_process() -> psutil.Process | None:
    """The sidecar that has been started and does not listen yet, if there is one."""
    return _process_of(_read_note())


def _read_note() -> _Note:
    """A note that is missing, empty or damaged says that no sidecar is starting."""
    try:
        pid, _, complaint = start_file().read_text("utf-8").partition("\n")
        return _Note(start_file().stat().st_mtime, int(pid), complaint)
    except (OSError, ValueError):
        return _Note()


def _write_note(text: str) -> None:
    """If a sidecar has the lock by now, it has written its own note."""
    with suppress(PermitsError), sidecar_lock() as locked:
        if locked:
            start_file().write_text(text, "utf-8")


def _process_of(note: _Note) -> psutil.Process | None:
    # On macOS psutil can raise OSError or SystemError for a process that it may not read.
    with suppress(psutil.Error, OSError, SystemError, OverflowError):
        if note.pid > 0:
            process = psutil.Process(note.pid)
            # A process that is younger than the note has only been given the same pid.
            if "serve" in process.cmdline() and process.create_time() < note.written + 2:
                return process
    return None


def _effort(process: psutil.Process) -> float:
    """A number that changes for as long as the process works, or a wrapper's children do."""
    with suppress(psutil.Error):
        # Other systems call nearly every process running, and a stuck one would never be found.
        if psutil.LINUX and process.status() == psutil.STATUS_RUNNING:
            return time.monotonic()  # It may be waiting for a core, which is no fault of its own.
        tree = [process, *process.children(recursive=True)]
        return sum(sum(member.cpu_times()[:4]) for member in tree)
    return time.monotonic()  # One of them has just ended.
