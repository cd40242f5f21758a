"""Watches whichever sidecar is starting, and starts one if none is. It outlives this process."""

import subprocess
import sys
import threading
import time

from .._spawn import spawn_sidecar
from .._timing import patience
from . import starts

# A start that followed a failed one at once would only fail in the same way.
_RETRY_AFTER = 1.0


class Launcher:
    def __init__(self) -> None:
        # Whether a start was under way and making progress, at the last look.
        self.starting = False
        # Why the last start failed, if it did.
        self.complaint: str | None = None
        self._start: starts.Start | None = None
        self._may_launch = False
        self._effort = self._sampled_at = self._moved_at = 0.0
        self._watcher: threading.Thread | None = None

    @property
    def is_starter(self) -> bool:
        return self._watcher is not None and self._watcher.is_alive()

    def look(self) -> None:
        before, start, now = self._start, starts.latest(), time.monotonic()
        self._start = start
        if start != before:
            self._sampled_at = self._moved_at = now
        # Seldom, since hundreds of processes may be watching.
        if start.pid and not start.over and now - self._sampled_at > patience() / 4:
            effort, self._sampled_at = starts.effort(start.pid), now
            if effort != self._effort:
                self._effort, self._moved_at = effort, now
        still = now - self._moved_at
        if start.over:
            if before is None:  # It is from some earlier time, and says nothing of this one.
                self._moved_at -= _RETRY_AFTER
            elif start != before:
                self.complaint = start.complaint or self.complaint
            self.starting = False
            self._may_launch = not start.number or before is None or still >= _RETRY_AFTER
        else:
            # A second start can overtake one that is stuck, unless that one has the lock.
            self._may_launch = not start.locked and still > patience() / 2
            # Starts that keep failing must not pass for one long start.
            replaced = before is not None and 0 < before.number < start.number
            self.starting = still < patience() and not replaced

    def launch(self) -> None:
        """Start a sidecar, if the last look found that one is due and nobody else is sooner."""
        number = self._start.number + 1 if self._start else 1
        if self._may_launch and not self.is_starter and starts.claim(number):
            self._watcher = threading.Thread(target=self._run, args=[number], daemon=True)
            self._watcher.start()

    def _run(self, number: int) -> None:
        try:
            process = spawn_sidecar(stderr=subprocess.PIPE)
        except OSError as error:
            pid, complaint = 0, f"cannot start {sys.executable} ({error.strerror})"
        else:
            starts.record(number, process.pid)
            lines = process.communicate()[1].splitlines()
            if not (process.returncode and lines):
                return
            pid, complaint = process.pid, lines[-1].removeprefix("Error: ")
        self.complaint = complaint
        starts.record(number, pid, complaint)
        # The others go first: the fault may lie in this install or its environment.
        time.sleep(2 * _RETRY_AFTER)
