"""What the machine has, what it has free, and whether it is struggling."""

import os
import re
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from ..reading import Reading
from . import cgroups, macos

# Linux gives the share of the last ten seconds in which "some" or all ("full") running programs
# were stalled. Some are stalled on the disk in any build, so there it takes all of them.
_MEMORY_STALL, _IO_STALL = ("some", 10), ("full", 30)
# In bytes a second. An idle program that uses io_uring counts as stalled, with no disk at work.
_DISKS_AT_WORK = 5e6
_SWAP_MATTERS_UNDER = 2 << 30


def total_and_free(root: Path = cgroups.ROOT) -> tuple[int, int]:
    if sys.platform == "darwin":
        return macos.total_and_free()
    memory = psutil.virtual_memory()
    return cgroups.memory(memory.total, memory.available, root)


class Gauge:
    def __init__(self, root: Path = cgroups.ROOT) -> None:
        self._root = root
        self._traffic: tuple[float, int] | None = None
        """When the disks' traffic was last read, and its bytes until then."""

    def read(self) -> Reading:
        total, free = total_and_free(self._root)
        count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        if sys.platform == "darwin":
            return macos.reading(total, free, count, macos.pressure_level())
        cores = cgroups.cores(count, self._root)
        return Reading(total, free, cores, self._pressure(), _swap(free))

    def _pressure(self) -> str | None:
        if self._is_stalled("memory", *_MEMORY_STALL):
            return "memory"
        return "I/O" if self._is_stalled("io", *_IO_STALL) and self._are_disks_at_work() else None

    def _is_stalled(self, on: str, who: str, percent: float) -> bool:
        with suppress(OSError):  # Not every kernel keeps these, and Windows has none.
            text = cgroups.pressure_file(on, self._root).read_text()
            return any(float(n) >= percent for n in re.findall(rf"{who} avg10=([\d.]+)", text))
        return False

    def _are_disks_at_work(self) -> bool:
        with suppress(OSError):
            text = (self._root / "proc/vmstat").read_text()
            now, moved = time.monotonic(), 1024 * sum(map(int, re.findall(r"pgpg\w+ (\d+)", text)))
            then, before = self._traffic or (now, moved)
            if now - then > 2 or self._traffic is None:  # Disks work in bursts.
                self._traffic = now, moved
            return moved - before > _DISKS_AT_WORK * max(now - then, 0.1)
        return False


def _swap(free: int) -> int:
    """Only half counts, since a machine is unusable long before its swap is full."""
    if free > _SWAP_MATTERS_UNDER or psutil.virtual_memory().available > 2 * free:
        return 0  # Either it makes no difference yet, or a cgroup is what binds.
    with suppress(OSError, RuntimeError):  # On Windows it needs counters that may be disabled.
        swap = psutil.swap_memory()
        return max(swap.free - swap.total // 2, 0)
    return 0
