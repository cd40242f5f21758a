"""The bounds that Linux's control groups put on this process, as in a container."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

ROOT = Path("/")
# For each version of cgroups: the files of its bounds, that of the use, and the lines of
# memory.stat that count cached files, which the kernel drops when it needs the room.
_MEMORY = {
    2: (["memory.max", "memory.high"], "memory.current", ["inactive_file", "active_file"]),
    1: (
        ["memory.limit_in_bytes"],
        "memory.usage_in_bytes",
        ["total_inactive_file", "total_active_file"],
    ),
}
_UNBOUNDED = 2**60  # The first version says "no bound" with a huge number.
_QUOTA_AND_PERIOD = {2: ["cpu.max"], 1: ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def memory(total: int, free: int, root: Path = ROOT) -> tuple[int, int]:
    """The machine's total and free bytes, lowered to what the tightest group allows."""
    for version, group, bound in _memory_bounds(root):
        _, use_file, droppable = _MEMORY[version]
        total, free = min(total, bound), min(free, bound)
        with suppress(OSError, ValueError):
            stat = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
            cached = sum(int(stat.get(line, 0)) for line in droppable)
            free = min(free, max(bound - int((group / use_file).read_text()) + cached, 0))
    return total, free


def pressure_file(resource: str, root: Path = ROOT) -> Path:
    """In a container, /proc/pressure tells of the whole host, and the group has its own."""
    for _, group, _ in _memory_bounds(root):
        if (file := group / f"{resource}.pressure").exists():
            return file
    return root / "proc/pressure" / resource


def _memory_bounds(root: Path) -> Iterator[tuple[int, Path, int]]:
    for version, group in _groups("memory", root):
        bounds = []
        for name in _MEMORY[version][0]:
            with suppress(OSError, ValueError):  # A file is absent, or says "max".
                bounds.append(int((group / name).read_text()))
        if bounds and min(bounds) < _UNBOUNDED:
            yield version, group, min(bounds)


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
