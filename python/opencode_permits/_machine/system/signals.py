"""Pauses, resumes and ends processes. psutil refuses to signal one whose pid has been reused."""

import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil
import structlog

from ..._home import LEASE_VARIABLE

log = structlog.get_logger()

# Linux then counts half of the machine's memory against a process, besides its own.
_OOM_SCORE_ADJ = 500


class Signals:
    def __init__(self) -> None:
        self._paused: set[psutil.Process] = set()
        self._watchdog: subprocess.Popen[bytes] | None = None

    def keep_paused(self, processes: Sequence[psutil.Process]) -> bool:
        # One that somebody else has stopped is not ours to resume.
        to_pause = {process for process in processes if not _is_stopped(process)}
        before, self._paused = self._paused, to_pause | (self._paused & set(processes))
        self.resume(before - self._paused)
        # A watchdog that dies during a pause is not replaced, since the next might not live either.
        if self._watchdog and not before and self._watchdog.poll() is not None:
            self._watchdog = None
        # The watchdog hears first, so that nothing is ever paused without its knowledge.
        if (before or self._paused) and not self._tell_watchdog():
            self.resume(self._paused)
            self._paused = set()
            return False
        # Windows counts suspensions, and would need a resume for each.
        for process in to_pause - before if psutil.WINDOWS else to_pause:
            with suppress(psutil.Error, OSError):
                process.suspend()
        return True

    def resume(self, processes: Iterable[psutil.Process]) -> None:
        for process in processes:
            with suppress(psutil.Error, OSError):
                process.resume()

    def end(self, processes: Sequence[psutil.Process], *, by_force: bool) -> None:
        for process in processes:
            with suppress(psutil.Error, OSError):
                process.kill() if by_force else process.terminate()

    def offer_to_kernel(self, processes: Sequence[psutil.Process]) -> None:
        for process in processes if psutil.LINUX else ():
            file = Path(f"/proc/{process.pid}/oom_score_adj")
            with suppress(OSError):
                if int(file.read_text()) < _OOM_SCORE_ADJ and process.is_running():
                    file.write_text(str(_OOM_SCORE_ADJ))

    def _tell_watchdog(self) -> bool:
        line = " ".join(str(process.pid) for process in self._paused) + "\n"
        try:
            self._watchdog = self._watchdog or _start_watchdog()
            assert self._watchdog.stdin
            if self._watchdog.stdin.write(line.encode()) == len(line):
                return True
        except OSError as error:
            log.warning("cannot reach the watchdog of pauses", cause=error.strerror)
        if self._watchdog:
            self._watchdog.kill()
        self._watchdog = None
        return False


def _start_watchdog() -> "subprocess.Popen[bytes]":
    script = Path(__file__).with_name("watchdog.py")
    watchdog = subprocess.Popen(
        [sys.executable, "-I" if sys.flags.isolated else "-P", script],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        # Without the variable and in a session of its own, it is part of no command.
        env={name: value for name, value in os.environ.items() if name != LEASE_VARIABLE},
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    if watchdog.stdin and sys.platform != "win32":
        os.set_blocking(watchdog.stdin.fileno(), False)  # A stuck one must not hold us up.
    return watchdog


def _is_stopped(process: psutil.Process) -> bool:
    with suppress(psutil.Error, OSError):
        # A fresh handle, since the thread that takes samples may have cached the other's status.
        return psutil.Process(process.pid).status() == psutil.STATUS_STOPPED
    return False
