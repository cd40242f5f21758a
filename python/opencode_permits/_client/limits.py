"""The limit to name when the caller gives none: from the environment, the config or memory."""

import json
import os
import time
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from .._config.installed import installed_host, remembered_host
from .._config.paths import CONTENT_VARIABLE, FOLDER_VARIABLE
from .._config.shared import URL_VARIABLE
from .._errors import PermitsError
from .._machine.system import cgroups, memory

if TYPE_CHECKING:
    from .._config.reading import Ask

TURNS_VARIABLE = "OPENCODE_MAX_CONCURRENT_TURNS"

# A program that points itself at other configs must not get the answer for the last ones.
_CONFIG_VARIABLES = CONTENT_VARIABLE, FOLDER_VARIABLE, "OPENCODE_CONFIG", "XDG_CONFIG_HOME", "HOME"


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
    return {"pool": pool, "memory": usable_memory(), **_query(remembered_host)}


def config_query() -> dict[str, object]:
    """The options that apply to this process, for the sidecar to check."""
    return _query(installed_host)


def _query(ask: "Ask") -> dict[str, object]:
    """They are read here, since the configs and their placeholders depend on this environment."""
    from .._config.reading import entry_for_processes  # Slow to import.

    if (entry := entry_for_processes(ask)) is None:
        return {}
    try:
        json.dumps(entry.options, allow_nan=False)
    except ValueError:  # The sidecar could not parse the request, nor say which config is at fault.
        raise PermitsError(f"{entry.document.name}: a number in the options is too large") from None
    url = os.environ.get(URL_VARIABLE) or None
    return {"options": entry.options, "source": entry.document.name, "sharedUrl": url}


def may_share() -> bool:
    """Whether the entry in force shares a limit. Each permit asks, so it is kept for a second."""
    try:
        folder = os.getcwd()  # noqa: PTH109  # A Path costs several times as much.
    except OSError:
        return False  # A folder that has been deleted has no config.
    return _shares(int(time.monotonic()), folder, *map(os.environ.get, _CONFIG_VARIABLES))


@lru_cache(maxsize=1)
def _shares(*_key: object) -> bool:
    from .._config.reading import shares_here  # Slow to import, and not always needed.

    return shares_here(remembered_host)


def usable_memory(root: Path = cgroups.ROOT) -> int:
    """The machine's memory, or the bound on this process's cgroup or an ancestor if lower."""
    return memory.total_and_free(root)[0]
