"""Reads a Mac's memory. It is tested on recorded figures, and has not been run on a real Mac.

The kernel's own "level" counts pages that are in active use as free, so it is only an alarm. psutil
is not asked, because it raises on some releases of macOS.
"""

import os
import re
import subprocess

from ..reading import Reading

_NORMAL, _CRITICAL = 1, 4
_ROOM = "free", "inactive", "speculative", "purgeable"


def total_and_free() -> tuple[int, int]:
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return total, min(free_in(_ask("/usr/bin/vm_stat")), total)


def pressure_level() -> int:
    return int(_ask("/usr/sbin/sysctl", "-n", "kern.memorystatus_vm_pressure_level"))


def free_in(vm_stat: str) -> int:
    """`vm_stat` prints the speculative pages apart from the other free ones."""
    [size] = re.findall(r"page size of (\d+)", vm_stat)
    pages = dict(re.findall(r"Pages (\w+):\s+(\d+)", vm_stat))
    return int(size) * sum(int(pages[name]) for name in _ROOM)


def reading(total: int, free: int, cores: float, level: int) -> Reading:
    # Swap grows on demand, so there is more of it until the kernel says that it is in trouble.
    swap = total if level < _CRITICAL else 0
    return Reading(total, free, cores, "memory" if level > _NORMAL else None, swap)


def _ask(*command: str) -> str:
    return subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True, timeout=2)
