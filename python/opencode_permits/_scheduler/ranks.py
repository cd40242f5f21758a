"""The two parts of a rank that follow from the work alone. order.py supplies the rest."""

from enum import IntEnum

from .lending import Lending
from .work import Priority, Work


class Tier(IntEnum):
    CLEARED = -1
    """It has its shared permits already, and other machines wait while it does."""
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


def tier_of(work: Work, lending: Lending) -> Tier:
    if work.owner.silent:
        return Tier.SILENT
    held = (claim.pool for ancestor in lending.ancestors(work) for claim in ancestor.held_claims())
    if any(pool.descendants_go_first for pool in held):
        return Tier.NESTED
    return Tier.RESENT if work.resent else Tier.NORMAL


def priority_of(work: Work, lending: Lending) -> Priority:
    """Its own, or else that of the nearest ancestor that was given one."""
    for each in (work, *lending.ancestors(work)):
        if each.priority and not each.outcome:
            return each.priority
    return Priority.NORMAL
