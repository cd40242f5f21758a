"""Which opencode is installed."""

import re
import shutil
import subprocess

Version = tuple[int, ...]

# The oldest release of each line on which the end-to-end suite has passed.
OLDEST: dict[int, Version] = {1: (1, 17, 18), 2: (2, 1, 2)}


def version_of(program: str = "opencode") -> Version | None:
    if (path := shutil.which(program)) is None:
        return None
    try:
        done = subprocess.run(
            [path, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(rb"(\d+)\.(\d+)\.(\d+)", done.stdout)
    return tuple(map(int, found.groups())) if found else None


def dotted(version: Version) -> str:
    return ".".join(map(str, version))
