"""Permits from the opencode-permits sidecar, for programs that start opencode or heavy work.

The names below are the whole public interface. docs/api.md describes them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._errors import PermitsError, PermitTimeoutError, SidecarUnavailableError
from ._version import VERSION as __version__

if TYPE_CHECKING:
    from ._client import Permit, leases, pool, system_prompt, turn

__all__ = [
    "Permit",
    "PermitTimeoutError",
    "PermitsError",
    "SidecarUnavailableError",
    "__version__",
    "leases",
    "pool",
    "system_prompt",
    "turn",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        """The sidecar lives in this package too, and starts sooner without the client."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("._client", __name__), name)
