"""Pools, leases, waiters and their order. Pure: it knows no I/O, clock or opencode."""

from .entry import Claim, Claims, Entry, PoolKey, Rank
from .ledger import Ledger
from .pool import Pool, Room

__all__ = ["Claim", "Claims", "Entry", "Ledger", "Pool", "PoolKey", "Rank", "Room"]
