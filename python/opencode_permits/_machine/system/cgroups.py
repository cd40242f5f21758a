"""The bounds that Linux's control groups put on this process, as in a container."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

ROOT = Path("/")
# For each version of cgroups: the file of the bound, that of the use, and the line of memory.stat
# that counts the cached files which the kernel would drop first.
_MEMORY = {
    2: ("memory.max", "memory.current", "inactive_file"),
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
_QUOTA_AND_PERIOD = {2: ["cpu.max"], 1: ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def memory(total: int, free: int, root: Path = ROOT) -> tuple[int, int]:
    """The machine's total and free bytes, lowered to what the tightest group allows."""
    for version, group in _groups("memory", root):
        bound_file, use_file, droppable = _MEMORY[version]
        with suppress(OSError, ValueError):  # A file is absent, or says "max".
            bound = int((group / bound_file).read_text())
            total, free = min(total, bound), min(free, bound)
            stat = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
            used = int((group / use_file).read_text()) - int(stat.get(droppable, 0))
            free = min(free, max(bound - used, 0))
    return total, free


def cores(count: float, root: Path = ROOT) -> float:
    """The machine's `count`, lowered to the tightest group's quota."""
    for version, group in _groups("cpu", root):
        with suppress(OSError, ValueError):
            text = " ".join((group / name).read_text() for name in _QUOTA_AND_PERIOD[version])
            quota, period = map(int, text.split())
            if quota > 0:
                count = min(count, quota / period)
    return count


def _groups(controller: str, root: Path) -> Iterator[tuple[int, Path]]:
    """The folders of this process's group and of its ancestors, each with its version."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            version, mount = 2, root / "sys/fs/cgroup"
        elif controller in controllers.split(","):
            version, mount = 1, root / "sys/fs/cgroup" / controller
        else:
            continue
        group = PurePosixPath(path.lstrip("/"))
        yield from ((version, mount / folder) for folder in (group, *group.parents))
