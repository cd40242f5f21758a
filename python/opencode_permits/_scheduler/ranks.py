"""Who goes first. A rank is the same in every pool, and has nothing to do with timeouts."""

from enum import IntEnum

from .._ledger import Rank
from .lending import Lending
from .work import Work


class Tier(IntEnum):
    NESTED = 0
    """Started under a lease that others may be queued for.

    The next in line for that lease keeps its seats in its other pools until the lease ends. The
    lease cannot end before this work does, so this work must not stand behind those seats.
    """
    RESENT = 1
    """It has had its turn, and was refused further on. It must not wait for all the rest again."""
    NORMAL = 2
    SILENT = 3
    """Its client let a lease lapse without a word, and is probably frozen.

    In its old place, each of that client's waiters would be granted in turn and waste a whole TTL.
    It is not dropped, because a client of the public methods need not speak while it waits.
    """


def rank_of(work: Work, lending: Lending) -> Rank:
    if work.owner.silent:
        return Rank(Tier.SILENT, work.ticket)
    held = (claim.pool for ancestor in lending.ancestors(work) for claim in ancestor.held_claims())
    if any(pool.descendants_go_first for pool in held):
        return Rank(Tier.NESTED, work.ticket)
    return Rank(Tier.RESENT if work.resent else Tier.NORMAL, work.ticket)
