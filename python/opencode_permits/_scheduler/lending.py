"""Lets a process use the permit that it was started under, instead of queueing behind it.

A claim on a pool that an ancestor holds becomes a claim on that ancestor's own pool of one.
When the ancestor ends, the claim falls back to the next ancestor, or to the real pool.
"""

from collections.abc import Iterator
from typing import Self

from .._ledger import Claim, Claims, PoolKey
from .work import Id, Work


class Lent(PoolKey):
    """The one permit that a holder of `pool` lends to its descendants."""

    __slots__ = ()

    def __new__(cls, pool: PoolKey, lender: Id) -> Self:
        return super().__new__(cls, f"{pool}:lent:{str(lender)[-8:]}")


class Lending:
    def __init__(self) -> None:
        self._lenders: dict[Id, Work] = {}
        self._descendants: dict[Id, set[Work]] = {}

    @property
    def anything_nested(self) -> bool:
        return bool(self._descendants)

    def add(self, work: Work) -> None:
        if work.ancestors is not None:
            self._lenders[work.id] = work
            for ancestor in work.ancestors:
                self._descendants.setdefault(ancestor, set()).add(work)

    def remove(self, work: Work) -> None:
        if self._lenders.get(work.id) is work:
            del self._lenders[work.id]
        for ancestor in set(work.ancestors or ()):
            self._descendants[ancestor].discard(work)
            if not self._descendants[ancestor]:
                del self._descendants[ancestor]

    def ancestors(self, work: Work) -> list[Work]:
        """Those that have not ended, the nearest first."""
        return [self._lenders[id] for id in reversed(work.ancestors or ()) if id in self._lenders]

    def descendants(self, work: Work) -> list[Work]:
        return list(self._descendants.get(work.id, ())) if work.ancestors is not None else []

    def with_descendants(self) -> Iterator[tuple[Work, set[Work]]]:
        """Each work that has descendants, with them."""
        for id, descendants in self._descendants.items():
            if ancestor := self._lenders.get(id):
                yield ancestor, descendants

    def resolve(self, work: Work, claims: Claims) -> Claims:
        return tuple(self._borrow(work, claim) for claim in claims) if work.ancestors else claims

    def _borrow(self, work: Work, claim: Claim) -> Claim:
        for lender in self.ancestors(work) if claim.pool.lends else ():
            for held in lender.held_claims():
                if held.pool == claim.pool:
                    unbounded = held.limit == claim.limit == 0
                    return Claim(Lent(claim.pool, lender.id), 0 if unbounded else 1)
        return claim
