"""What a request asks for, and the ledger's record of it."""

from dataclasses import dataclass
from typing import NamedTuple


class Claim(NamedTuple):
    """`weight` permits of `pool`, which is to stay within `limit`. A limit of 0 only counts."""

    pool: str
    limit: int
    weight: int = 1


Claims = tuple[Claim, ...]


@dataclass(eq=False, slots=True)
class Entry:
    """A waiter until `granted` is set, then a lease. Only the ledger writes to it."""

    serial: int
    ticket: float
    claims: dict[str, Claim]
    ttl: float
    arrived: float
    granted: float | None = None
    deadline: float | None = None

    def place(self) -> tuple[float, int]:
        """Every pool sorts by this, so no two waiters can each be ahead of the other."""
        return self.ticket, self.serial
