"""Pools, leases and waiters. No I/O, clock, logger or opencode concept belongs here."""

from .entry import Claim, Claims, Entry
from .ledger import Lapse, Ledger
from .pool import Pool

__all__ = ["Claim", "Claims", "Entry", "Lapse", "Ledger", "Pool"]
