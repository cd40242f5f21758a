"""Lets a process use the permit that it was started under, instead of queueing behind it.

A claim on a pool that an ancestor holds becomes a claim on that ancestor's own pool of one.
When the ancestor ends, the claim falls back to the next ancestor, or to the real pool.
"""

from .._ledger import Claim, Claims
from .work import Work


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

    def _borrow(self, work: Work, claim: Claim) -> Claim:
        for ancestor in reversed(work.ancestors or ()):
            lender = self._lenders.get(ancestor)
            if lender and lender.holds(claim.pool):
                return Claim(f"{claim.pool}:lent:{ancestor[-8:]}", limit=min(claim.limit, 1))
        return claim
