"""Every RPC method. Names that start with an underscore are private.

Programs depend on the public methods, and a released shim that an open opencode still has loaded
depends on the private ones. So add to them, and change nothing that is there.
"""

# Importing a module registers its methods.
from . import base_context, leases, listing, processes, shared, shim, steering  # noqa: F401
from .registry import METHODS, Method

__all__ = ["METHODS", "Method"]
