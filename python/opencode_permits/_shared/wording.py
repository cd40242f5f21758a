"""Describes a shared pool from its server's reply, whose text messages.py has made printable."""

import time

from .._text import ago, closed, some
from .server.messages import PoolState, Reply

RECOVERING = "while a new shared server counts what is running"


def why_full(reply: Reply, name: str) -> str | None:
    """None if the pool holds nobody back."""
    if reply.paused:
        return RECOVERING
    if (pool := reply.pools.get(name)) is None or not pool.short:
        return None
    where = f" on {some(sorted(pool.machines))}" if pool.machines else ""
    return _closed(pool) or f"{pool.used} of {pool.limit} in use{where}"


def note(pool: PoolState) -> str | None:
    facts = [_closed(pool)]
    if (learnt := pool.learnt) and learnt.proven:
        stated = learnt.cause == "headers"
        how, cause = ("a minute", "the provider's headers") if stated else ("at once", learnt.cause)
        facts.insert(0, f"{learnt.proven} {how}, learnt {ago(learnt.age / 1000)} from {cause}")
    return "; ".join(filter(None, facts)) or None


def _closed(pool: PoolState) -> str | None:
    if pool.closed_for is None and not pool.closed:
        return None
    return closed((pool.closed_for or 0) / 1000, time.time())
