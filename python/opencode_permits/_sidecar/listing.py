"""The ledger as people and scripts see it."""

from .._ledger import Entry
from .._text import pool_family, printable, some
from .desk import Desk
from .public import ClaimRow, EntryRow, Listing, PoolRow
from .work import Permit


def listing(desk: Desk) -> Listing:
    ledger, now = desk.ledger, desk.clock.now()
    pools = {name: (limit, 0, 0) for name, limit in ledger.overrides.items()}
    pools |= {name: (pool.limit, pool.used, pool.waiting) for name, pool in ledger.pools.items()}
    # An entry without claims only keeps a place, in case an edit to the options gives it some.
    entries = sorted((entry for entry in ledger.entries.values() if entry.claims), key=Entry.place)
    return Listing(
        pools=[
            PoolRow(
                name=name, limit=limit, used=used, waiting=n, overridden=name in ledger.overrides
            )
            for name, (limit, used, n) in sorted(pools.items())
        ],
        leases=[_row(desk, entry, now) for entry in entries if entry.granted is not None],
        waiting=[_row(desk, entry, now) for entry in entries if entry.granted is None],
    )


def standing(desk: Desk, permit: Permit) -> tuple[int, str]:
    """A waiter's place in line, and what it waits for and behind whom."""
    blocked = desk.ledger.blocked_by(permit.entry)
    if not blocked:
        return 1, "a new sidecar to take stock"
    pool = blocked[0]
    holders = []
    for about in (work.describe() for work in desk.holders(pool)):
        holders.append(printable(about.label, 40) + (f" ({about.note})" if about.note else ""))
    name = printable(pool_family(pool.name), 40)
    behind = some(holders) or "earlier waiters"
    return pool.ahead_of(permit.entry) + 1, f"{name} ({pool.used}/{pool.limit}), behind {behind}"


def _row(desk: Desk, entry: Entry, now: float) -> EntryRow:
    permit = desk.permits[entry.serial]
    since = entry.arrived if entry.granted is None else entry.granted
    return EntryRow(
        key=desk.key(permit),
        id=permit.work.id,
        **permit.work.describe()._asdict(),
        pools=[
            ClaimRow(name=c.pool, limit=c.limit, weight=c.weight) for c in entry.claims.values()
        ],
        ticket=permit.work.ticket,
        age_ms=round((now - since) * 1000),
        expires_in_ms=None if entry.deadline is None else round((entry.deadline - now) * 1000),
        waiting_for=[pool.name for pool in desk.ledger.blocked_by(entry)],
    )
