"""Every RPC method. Names that start with an underscore are private and may change."""

from . import for_anyone, for_hosts, for_processes  # noqa: F401 (importing registers them)
from .registry import METHODS, Context, Method

__all__ = ["METHODS", "Context", "Method"]
