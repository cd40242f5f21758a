"""Lets a process use the permit that it was started under, instead of queueing behind it.

A claim on a pool that an ancestor holds becomes a claim on that ancestor's own pool of one.
When the ancestor ends, the claim falls back to the next ancestor, or to the real pool.
"""

from .._ledger import Claim, Claims
from .work import Work

# More than any ticket: they are milliseconds since 1970.
_HEAD_START = 1e13


class Lending:
    def __init__(self) -> None:
        self._lenders: dict[str | int, Work] = {}
        self._borrowers: dict[str | int, set[Work]] = {}

    def add(self, work: Work) -> None:
        if work.ancestors is not None:
            self._lenders[work.id] = work
            for ancestor in work.ancestors:
                self._borrowers.setdefault(ancestor, set()).add(work)

    def remove(self, work: Work) -> None:
        if self._lenders.get(work.id) is work:
            del self._lenders[work.id]
        for ancestor in set(work.ancestors or ()):
            self._borrowers[ancestor].discard(work)
            if not self._borrowers[ancestor]:
                del self._borrowers[ancestor]

    def borrowers(self, work: Work) -> list[Work]:
        return list(self._borrowers.get(work.id, ())) if work.ancestors is not None else []

    def resolve(self, work: Work, claims: Claims) -> Claims:
        return tuple(self._borrow(work, claim) for claim in claims) if work.ancestors else claims

    def ticket(self, work: Work) -> float:
        """Ahead of everyone, if an ancestor holds a pool that a call can wait for.

        Such a call keeps its seats in its other pools until the ancestor ends, and the ancestor
        cannot end while its descendant stands behind those seats.
        """
        held = (claim.pool for lender in self._lenders_of(work) for claim in lender.held_claims())
        urgent = any(not pool.startswith(("step:", "turn:")) for pool in held)
        return work.ticket - _HEAD_START if urgent else work.ticket

    def _borrow(self, work: Work, claim: Claim) -> Claim:
        for lender in self._lenders_of(work):
            for held in lender.held_claims():
                if held.pool == claim.pool:
                    limit = 1 if held.limit or claim.limit else 0
                    return Claim(f"{claim.pool}:lent:{str(lender.id)[-8:]}", limit)
        return claim

    def _lenders_of(self, work: Work) -> list[Work]:
        """The nearest first."""
        return [self._lenders[id] for id in reversed(work.ancestors or ()) if id in self._lenders]
