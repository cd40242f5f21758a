"""Every RPC method. Names that start with an underscore are private.

Programs depend on the public methods, so add to them and change nothing that is there. The private
ones may change freely: scripts/generate.py then gives the shim's protocol a new number.
"""

# Importing a module registers its methods.
from . import base_context, leases, listing, menu, panel, processes, shared, shim, steering  # noqa: F401
from .registry import METHODS, Method

__all__ = ["METHODS", "Method"]
