"""The limit to name when the caller gives none: from the environment, the config or memory."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from .._config.paths import CONTENT_VARIABLE, config_files
from .._errors import PermitsError

TURNS_VARIABLE = "OPENCODE_MAX_CONCURRENT_TURNS"


def limit_in_environment(pool: str | None) -> tuple[int, str] | None:
    """The limit of `pool`, or of turns if that is None, and where it comes from."""
    value = os.environ.get(TURNS_VARIABLE, "").strip()
    if pool is not None or not value:
        return None
    if not (value.isdecimal() and len(value) < 10):
        raise PermitsError(f"{TURNS_VARIABLE} is {value!r}: use a whole number, 0 for no limit")
    return int(value), f"from {TURNS_VARIABLE}"


def limit_query(pool: str | None) -> dict[str, object]:
    """The params of `_process.limit`, with which the sidecar works out the limit."""
    return {
        "pool": pool,
        "files": [str(file) for file in config_files()],
        "content": os.environ.get(CONTENT_VARIABLE),
        "folder": str(Path.cwd()),
        "memory": usable_memory(),
    }


def usable_memory(root: Path = Path("/")) -> int:
    """The machine's memory, or the bound on this process's cgroup or an ancestor if lower."""
    bounds = [psutil.virtual_memory().total]
    for file in _bound_files(root):
        with suppress(OSError, ValueError):  # The file is absent, or says "max".
            bounds.append(int(file.read_text()))
    return min(bounds)


def _bound_files(root: Path) -> Iterator[Path]:
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mount, name = root / "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            mount, name = root / "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        group = PurePosixPath(path.lstrip("/"))
        yield from (mount / folder / name for folder in (group, *group.parents))
