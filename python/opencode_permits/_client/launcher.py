"""Starts a sidecar that outlives this process, and learns why if it fails."""

import subprocess
import sys
import threading
import time

_RETRY_AFTER = 1.0


class Launcher:
    def __init__(self) -> None:
        # Why the last sidecar that was started here failed, if it did.
        self.complaint: str | None = None
        self._watcher: threading.Thread | None = None

    def launch(self) -> None:
        """Any number of processes may do this at once: sidecars take a lock, and losers exit."""
        if self._watcher is None or not self._watcher.is_alive():
            self._watcher = threading.Thread(target=self._start_and_watch, daemon=True)
            self._watcher.start()

    def _start_and_watch(self) -> None:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "opencode_permits", "serve", "--background"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        lines = process.communicate()[1].splitlines()
        self.complaint = lines[-1].removeprefix("Error: ") if process.returncode and lines else None
        if self.complaint:
            # One that was started at once would only fail in the same way.
            time.sleep(_RETRY_AFTER)
