"""What is asked of the pools, and the ledger's record of it."""

from dataclasses import dataclass, field
from itertools import count
from math import inf
from typing import NamedTuple, TypeVar


class PoolKey(str):
    """A pool's name, whose class is the pool's kind.

    It is a string because people give pools by name, in overrides and over RPC. What differs
    between kinds is an attribute of the subclass, so that nobody has to take a name apart.
    """

    __slots__ = ()

    descendants_go_first = True
    """Whether what a holder of this pool has started outranks other waiters."""
    lends = True
    """Whether what a holder has started uses the holder's permit, instead of one of its own."""
    gives_way = False
    """Whether room is made in time even if no holder ends, so that no wait here is a deadlock."""
    shared = False
    """Whether other machines use the pool too, so that this ledger cannot tell if it has room."""
    spent_by = "those of the last minute"
    """For people: who has the permits that are in use but not held."""
    unit = ""
    """For people: what `figure` counts, if not permits."""

    def figure(self, permits: int) -> str:
        return str(permits)

    def amount(self, permits: int) -> str:
        """For people: so many permits, with their unit."""
        return f"{self.figure(permits)} {self.unit}".rstrip()

    def share(self, used: int, limit: int) -> str:
        """For people: how full the pool is."""
        return f"{self.figure(used)} of {self.amount(limit)}"

    @property
    def short_name(self) -> str:
        """For people: the name without the session or repository that only tells pools apart."""
        return self


class Claim(NamedTuple):
    """`weight` permits of `pool`."""

    pool: PoolKey
    limit: int | None
    """The limit that the pool is to stay within. 0 only counts, and None is the pool's own."""
    weight: int = 1
    alone: bool = False
    """Shares the pool with nothing, whatever its limit is."""


Claims = tuple[Claim, ...]


class Rank(NamedTuple):
    """The lower rank goes first. The ledger only compares ranks; its user gives them meaning."""

    tier: int
    priority: int
    place: float
    fresh: bool = False
    ticket: float = -inf


_serials = count(1)


@dataclass(eq=False, slots=True)
class Entry:
    """A waiter until `granted` is set, then a lease. Once added, only the ledger writes to it."""

    claims: Claims
    rank: Rank
    ttl: float
    serial: int = field(default_factory=_serials.__next__, init=False)
    granted: float | None = field(default=None, init=False)
    deadline: float | None = field(default=None, init=False)
    filed_under: float | None = field(default=None, init=False)
    """The deadline by which the ledger has sorted it. Renewals may have moved the real one on."""
    withheld: bool = field(default=False, kw_only=True)
    """It keeps its place and its room, but waits for the shared server's grant."""

    def place(self) -> tuple[Rank, int]:
        """Every pool sorts by this, so no two waiters can each be ahead of the other."""
        return self.rank, self.serial

    def claim_on(self, pool: PoolKey) -> Claim:
        for claim in self.claims:
            if claim.pool == pool:
                return claim
        raise KeyError(pool)


# The ledger hands back the entries that it was given, with whatever its user has added to them.
E = TypeVar("E", bound=Entry)
