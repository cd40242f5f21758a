"""The limit to name when the caller gives none: from the environment, the config or memory."""

import os
import re
from contextlib import suppress
from pathlib import Path

import psutil

from .._config.paths import CONTENT_VARIABLE, config_files
from .._config.shared import URL_VARIABLE
from .._errors import PermitsError
from .._sources import cgroups

TURNS_VARIABLE = "OPENCODE_MAX_CONCURRENT_TURNS"

_SHARED_SCOPE = re.compile(rb'"scope"[^,{}]*"shared"')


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
    return {"pool": pool, "memory": usable_memory(), **config_query()}


def config_query() -> dict[str, object]:
    """The options that apply to this process, for the sidecar to check."""
    from .._config.reading import config_for_sidecar  # Slow to import, and not always needed.

    query: dict[str, object] = {
        # Which config counts, and what its placeholders mean, depends on this environment.
        "files": [],
        "content": config_for_sidecar(),
        "folder": str(Path.cwd()),
    }
    if (url := os.environ.get(URL_VARIABLE)) and may_share():  # release 0.1.0 would refuse it
        query["sharedUrl"] = url
    return query


def may_share() -> bool:
    """A glance at the configs, so that those who share nothing need not have them parsed."""
    texts = [os.environ.get(CONTENT_VARIABLE, "").encode(errors="replace")]
    with suppress(PermitsError):  # A folder that has been deleted has no config.
        for file in config_files():
            with suppress(OSError):
                texts.append(file.read_bytes())
    return any(map(_SHARED_SCOPE.search, texts))


def usable_memory(root: Path = cgroups.ROOT) -> int:
    """The machine's memory, or the bound on this process's cgroup or an ancestor if lower."""
    memory = psutil.virtual_memory()
    return cgroups.memory(memory.total, memory.available, root)[0]
