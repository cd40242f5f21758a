"""Has the sidecar connect to the shared server, so that a command also covers shared pools."""

from contextlib import suppress
from typing import Any

from .._config.installed import installed_host
from .._config.reading import shares_here
from .._errors import Code, PermitsError, RpcError
from .connection import call
from .limits import config_query


def reach() -> dict[str, Any] | None:
    """Have the sidecar reach the server of the config that applies here. None if it names none."""
    # A broken config must not keep a person from steering, whichever side finds the fault.
    try:
        query = config_query() if shares_here(installed_host) else None
    except PermitsError:
        return None
    try:
        if query and (reached := call("_shared.reach", query))["server"] is not None:
            return dict(reached)
    except RpcError as error:
        if error.code != Code.BAD_OPTIONS:
            raise
    return None


def reach_if_possible() -> None:
    """Hides any fault, for a command whose next call will report it."""
    with suppress(PermitsError):
        reach()
