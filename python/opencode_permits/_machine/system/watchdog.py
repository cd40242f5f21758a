"""Resumes paused processes if the sidecar dies or stalls. It runs as a process of its own.

A pause is a lease. Each line on stdin lists the pids that are paused, and must be followed by
another within `TTL`. The system closes stdin however the sidecar ends, even by SIGKILL.
"""

import queue
import sys
import threading
from contextlib import suppress

import psutil

TTL = 5.0


def watch() -> None:
    lines: queue.Queue[str | None] = queue.Queue()

    def read() -> None:  # In a thread, since Windows cannot wait on a pipe with a timeout.
        for line in sys.stdin:
            lines.put(line)
        lines.put(None)

    threading.Thread(target=read, daemon=True).start()
    pids: list[str] = []
    line: str | None = ""
    while line is not None:
        try:
            line = lines.get(timeout=TTL if pids else None)
        except queue.Empty:
            line = ""
        for pid in () if line else pids:
            with suppress(psutil.Error, OSError):
                psutil.Process(int(pid)).resume()
        pids = (line or "").split()


if __name__ == "__main__":
    watch()
