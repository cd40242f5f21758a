"""Finds nested permits on different machines that wait for each other. Pure.

As in _scheduler/cycles.py, every old nested waiter starts out as stuck, and each is crossed out
that would fit if all holders went away but those that a stuck waiter was started under.
"""

from .._scheduler.cycles import PATIENCE
from .._text import duration, some
from .server.messages import ClaimState, EntryState, Reply


def victim(listing: Reply) -> tuple[EntryState, str] | None:
    """The latest of the waiters that can never be granted, and what to tell it."""
    long_ago = listing.now - PATIENCE * 1000
    nested = (entry for entry in listing.entries if entry.status == "waiting" and entry.under)
    stuck = [waiter for waiter in nested if waiter.since <= long_ago]
    while True:
        needed = {key for waiter in stuck for key in waiter.under.split()}
        staying = [e for e in listing.entries if e.status == "held" and e.key in needed]
        blocked = [w for w in stuck if any(_is_full(c, staying, listing) for c in w.claims)]
        # One whose ancestors are in nobody's way only stands behind the cycle, and is spared.
        wanted = {claim.pool for waiter in blocked for claim in waiter.claims}
        in_the_way = {e.key for e in staying if any(c.pool in wanted for c in e.claims)}
        blocked = [waiter for waiter in blocked if in_the_way & set(waiter.under.split())]
        if len(blocked) == len(stuck):
            break
        stuck = blocked
    if not stuck:
        return None
    waits = [f"{w.machine} waits for pool {some([c.pool for c in w.claims])}" for w in stuck]
    message = (
        f"gave up after {duration(PATIENCE * 1000)} in a deadlock between machines, each of which"
        f" holds what another needs: {some(sorted(waits))}."
        " Try again, and take nested permits in the same order everywhere."
    )
    return max(stuck, key=lambda waiter: (waiter.rank, waiter.key)), message


def _is_full(claim: ClaimState, holders: list[EntryState], listing: Reply) -> bool:
    held = [each for holder in holders for each in holder.claims if each.pool == claim.pool]
    limit = min((each.limit for each in (claim, *held) if each.limit > 0), default=0)
    if (pool := listing.pools.get(claim.pool)) and pool.overridden:
        limit = pool.limit
    return bool(held and limit) and sum(each.weight for each in (claim, *held)) > limit
