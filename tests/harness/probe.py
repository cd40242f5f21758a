"""Judges concurrency from outside the ledger, by the timestamps that commands write themselves."""

import shlex
import sys
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import psutil

from .wait import until

WORK = Path(__file__).with_name("work.py")
HOG = Path(__file__).with_name("hog.py")


def peak(spans):
    """The most (start, end) spans that overlap."""
    edges = sorted(edge for start, end in spans for edge in ((start, 1), (end, -1)))
    return max(accumulate(step for _, step in edges), default=0)


class Probe:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "log").touch()

    def argv(self, name, seconds=0.1, held=False):
        return [sys.executable, "-IS", str(WORK), str(self.folder), name, str(seconds)] + [
            "held"
        ] * held

    def command(self, name, seconds=0.1, held=False):
        return shlex.join(self.argv(name, seconds, held))

    def hog(self, name, megabytes, seconds, *modes):
        """The same program each time, on a different file."""
        argv = [sys.executable, "-S", HOG, self.folder / name, megabytes, seconds, *modes]
        return shlex.join(map(str, argv))

    def formatter(self, megabytes, seconds):
        """Config with which each edit of a `.hog` file in this folder starts a hog of its name."""
        command = [sys.executable, "-S", str(HOG), "$FILE", str(megabytes), str(seconds)]
        return {"formatter": {"hog": {"command": command, "extensions": [".hog"]}}}

    def growth(self, name):
        """The megabytes and the process of a hog that has a `rate`, by its own last word."""
        file = self.folder / f"{name}.size"
        *_, size, pid = 0, 0, *(file.read_text().split() if file.exists() else ())
        with suppress(psutil.Error):
            return int(size), psutil.Process(int(pid))
        return int(size), None

    def is_paused(self, name):
        with suppress(psutil.Error, AttributeError):
            return self.growth(name)[1].status() == psutil.STATUS_STOPPED

    def held_calls(self, line, names):
        """A shell call on the host `line` for each name. Each runs until it is let go."""
        return [line.shell(self.command(name, held=True)) for name in names]

    def arguments(self, name, seconds=0.1, held=False):
        """For the MCP server's `work`."""
        return {"folder": str(self.folder), "name": name, "seconds": seconds, "held": held}

    def let_go(self, *names):
        for name in names or ["all"]:
            (self.folder / name).touch()

    def times(self, event):
        lines = (line.split() for line in (self.folder / "log").read_text().splitlines())
        return {name: float(at) for at, kind, name in sorted(lines) if kind == event}

    @property
    def started(self):
        return list(self.times("start"))

    @property
    def ended(self):
        return list(self.times("end"))

    @property
    def finished(self):
        """The hogs that no signal has ended."""
        return [file.stem for file in self.folder.glob("*.done")]

    def spans(self, prefix=""):
        ends = self.times("end")
        starts = self.times("start").items()
        return {n: (at, ends.get(n, float("inf"))) for n, at in starts if n.startswith(prefix)}

    def peak(self, prefix=""):
        return peak(self.spans(prefix).values())

    def await_started(self, *names):
        until(lambda: set(names) <= set(self.started), what=lambda: (names, self.started))

    def await_count(self, count):
        until(lambda: len(self.started) >= count, what=lambda: (count, self.started))
