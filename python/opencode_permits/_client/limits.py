"""The limit to name when the caller gives none: from the environment, the config or memory."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from .._config.paths import CONTENT_VARIABLE, config_files
from .._errors import PermitsError
from .connection import call

TURNS_VARIABLE = "OPENCODE_MAX_CONCURRENT_TURNS"


def default_limit(pool: str | None) -> tuple[int, str]:
    """The limit of `pool`, or of turns if that is None, and where it comes from."""
    value = os.environ.get(TURNS_VARIABLE, "").strip()
    if pool is None and value:
        if not (value.isdecimal() and len(value) < 10):
            raise PermitsError(f"{TURNS_VARIABLE} is {value!r}: use a whole number, 0 for no limit")
        return int(value), f"from {TURNS_VARIABLE}"
    limit, why = configured_limit(pool)
    return (1, "the default") if limit is None else (limit, why)


def configured_limit(pool: str | None) -> tuple[int | None, str]:
    query = {
        "pool": pool,
        "files": [str(file) for file in config_files()],
        "content": os.environ.get(CONTENT_VARIABLE),
        "folder": str(Path.cwd()),
        "memory": usable_memory(),
    }
    answer = call("_process.limit", query)
    return answer["limit"], answer["why"]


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
