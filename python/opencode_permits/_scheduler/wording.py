"""Says who is in a waiter's way."""

from .._ledger import Pool
from .._text import duration, printable, some
from .pausing import AWAITED, PAUSE
from .work import Stage, Work

RECOVERING = "a new sidecar to count what is running"


def name_of(work: Work) -> str:
    """For an error. A model may read that, so a call is named by its tool and not its command."""
    about = work.about
    name = f"{about.tool} in {about.session} ({about.project})" if about.tool else about.label
    return printable(name, 160)


def timed_out(timeout: float, blocked_by: list[Pool[Stage]]) -> str:
    causes = []
    for pool in blocked_by:
        if pool.key == PAUSE:
            causes.append(full_pool(pool))
            continue
        names = [name_of(lease.work) for lease in pool.holders()]
        held = f"held by {some(names)}" if names else f"kept for {no_holder(pool)}"
        state = pool.room.note or f"{pool.key.share(pool.used, pool.limit)} in use, {held}"
        causes.append(f"pool {printable(pool.key)} ({state})")
    cause = " and ".join(causes) or RECOVERING
    return f"timed out after {duration(timeout * 1000)} waiting for {cause}"


def full_pool(pool: Pool[Stage]) -> str:
    """For a process that waits in a terminal."""
    if pool.room.note:
        awaited = AWAITED if pool.key == PAUSE else printable(pool.key.short_name, 40)
        return f"{awaited}, {pool.room.note}"
    holders = []
    for about in (lease.work.about for lease in pool.holders()):
        holders.append(printable(about.label, 40) + (f" ({about.note})" if about.note else ""))
    behind = some(holders) or no_holder(pool)
    use = pool.key.share(pool.used, pool.limit)
    return f"{printable(pool.key.short_name, 40)} ({use}), behind {behind}"


def no_holder(pool: Pool[Stage]) -> str:
    return pool.key.spent_by if pool.room.spent else "earlier waiters"
