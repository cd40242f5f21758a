"""What the machine has, what it has free, and whether it says that it is struggling."""

import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from ..reading import Reading
from . import cgroups

# Linux gives the share of the last ten seconds in which "some" or all ("full") running programs
# were stalled. Some are stalled on the disk in any build, so there it takes all of them.
_PRESSURES = ("memory", "some", 10, "memory"), ("io", "full", 30, "I/O")
_MACOS_NORMAL, _MACOS_CRITICAL = 1, 4
_SWAP_MATTERS_UNDER = 2 << 30


def total_and_free(root: Path = cgroups.ROOT) -> tuple[int, int]:
    memory = psutil.virtual_memory()
    if sys.platform == "darwin":
        # macOS keeps little memory free, and compresses the rest when it must. This is what it
        # goes by itself, and what its `memory_pressure` command prints.
        return memory.total, memory.total * _sysctl("kern.memorystatus_level") // 100
    return cgroups.memory(memory.total, memory.available, root)


def read(root: Path = cgroups.ROOT) -> Reading:
    total, free = total_and_free(root)
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if sys.platform == "darwin":
        # Its swap grows on demand, so there is more until the kernel says that it is in trouble.
        level = _sysctl("kern.memorystatus_vm_pressure_level")
        swap = total if level < _MACOS_CRITICAL else 0
        return Reading(total, free, count, "memory" if level > _MACOS_NORMAL else None, swap)
    return Reading(total, free, cgroups.cores(count, root), _pressure(root), _swap(free))


def _swap(free: int) -> int:
    """Only half counts, since a machine is unusable long before its swap is full."""
    if free > _SWAP_MATTERS_UNDER or psutil.virtual_memory().available > 2 * free:
        return 0  # Either it makes no difference yet, or a cgroup is what binds.
    swap = psutil.swap_memory()
    return max(swap.free - swap.total // 2, 0)


def _pressure(root: Path) -> str | None:
    for file, who, percent, name in _PRESSURES:
        with suppress(OSError):  # Not every kernel keeps these, and Windows has none.
            text = (root / "proc/pressure" / file).read_text()
            if any(float(n) >= percent for n in re.findall(rf"{who} avg10=([\d.]+)", text)):
                return name
    return None


def _sysctl(name: str) -> int:
    import ctypes

    value = ctypes.c_int()
    size = ctypes.c_size_t(ctypes.sizeof(value))
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.sysctlbyname(name.encode(), ctypes.byref(value), ctypes.byref(size), None, 0):
        raise OSError(ctypes.get_errno(), f"cannot read {name}")
    return value.value
