"""The Python client. It stays light, since every waiting `run` holds it in memory."""

from .connection import leases
from .permit import Permit, pool, turn
from .prompt import system_prompt

__all__ = ["Permit", "leases", "pool", "system_prompt", "turn"]
