"""Adds to this machine's listing what a server says of shared pools and of other machines' work."""

from collections import Counter

from ..._shared import wording
from ..._shared.link import Link
from ..._shared.server.messages import EntryState, Reply
from ..._shared.server.trouble import SharedError
from .rows import ClaimRow, EntryRow, Listing, PoolRow


async def add_shared(listing: Listing, link: Link) -> None:
    try:
        reply = await link.listing()
    except SharedError as error:
        note = f"only this machine's work is shown: {error}"
        name = f"{link.prefix}*"
        listing.pools.append(
            PoolRow(name=name, limit=0, used=0, waiting=0, overridden=False, note=note)
        )
        return
    pools = {row.name: row for row in listing.pools} | {
        row.name: row for row in _pool_rows(link.prefix, reply)
    }
    listing.pools[:] = [pools[name] for name in sorted(pools)]

    places, entries = _places(reply), link.entries
    # Keyed by work and not by stage, since every row of one work shows the same place.
    ours = {
        (stage.work.id, stage.work.ticket): places.get(entries.key(stage))
        for stage in entries.stages.values()
    }
    for rows in listing.leases, listing.waiting:
        for index, row in enumerate(rows):
            if (work := (row.id, row.ticket)) in ours:
                known = {"machine": link.host, "place": ours[work] or row.place}
                rows[index] = row.model_copy(update=known)
    for entry in sorted(reply.entries, key=lambda entry: entry.rank):
        if entry.status != "revoked" and not entry.key.startswith(link.machine):
            rows = listing.leases if entry.status == "held" else listing.waiting
            rows.append(_entry_row(entry, link.prefix, reply, places.get(entry.key)))


def _pool_rows(prefix: str, reply: Reply) -> list[PoolRow]:
    return [
        PoolRow(
            name=prefix + name,
            limit=pool.limit,
            used=pool.used,
            waiting=pool.waiting,
            overridden=pool.overridden,
            note=wording.note(pool),
        )
        for name, pool in reply.pools.items()
        if pool.used or pool.waiting or pool.overridden or wording.note(pool)
    ]


def _blocked_by(waiter: EntryState, reply: Reply) -> list[str]:
    names = [claim.pool for claim in waiter.claims]
    return [name for name in names if name in reply.pools and reply.pools[name].short] or names


def _places(reply: Reply) -> dict[str, int]:
    places, in_line = {}, Counter[str]()
    for entry in sorted(reply.entries, key=lambda entry: entry.rank):
        if entry.status == "waiting" and entry.claims:
            in_line.update(claim.pool for claim in entry.claims)
            places[entry.key] = in_line[_blocked_by(entry, reply)[0]]
    return places


def _entry_row(entry: EntryState, prefix: str, reply: Reply, place: int | None) -> EntryRow:
    blocked_by = _blocked_by(entry, reply) if entry.status == "waiting" else []
    why = wording.why_full(reply, blocked_by[0]) if blocked_by else None
    return EntryRow(
        key=entry.key,
        id=entry.key,
        label=entry.tool,
        tool=entry.tool,
        session=None,
        project=None,
        note=None,
        pools=[
            ClaimRow(name=prefix + claim.pool, limit=max(claim.limit, 0), weight=claim.weight)
            for claim in entry.claims
        ],
        ticket=float(entry.since),
        age_ms=max(reply.now - entry.since, 0),
        expires_in_ms=None,
        waiting_for=[prefix + name for name in blocked_by],
        place=place,
        reason=f"{blocked_by[0]}, {why}" if why else None,
        machine=entry.machine,
    )
