"""The names under which pools are counted over time.

Many pools last only as long as one session, and have its id in their name. History counts all the
pools that one option makes as one *family*. It goes by the public names in docs/cli.md and not by
a key's class, because `metrics` gets only names from a running sidecar.
"""

from .._policy.pools import is_shared_name

RESTART = "(restart)"
"""Stands for a pool while a new sidecar takes stock, and grants nothing."""
NO_POOL = "(no pool)"
OTHER = "(other)"
"""All the names for which there was no more room."""

MACHINE_KINDS = frozenset({"memory", "free-memory", "cpus"})
MODEL_KINDS = frozenset({"requests", "tokens", "requests-per-minute", "tokens-per-minute"})


def unshared(pool: str) -> str:
    """The name that it would have on one machine."""
    return pool.partition(":")[2] if is_shared_name(pool) else pool


def pool_kind(pool: str) -> str:
    """Empty for a pool that a user has named, since those names have no colon."""
    kind, colon, _ = unshared(pool).partition(":")
    return kind if colon else ""


def family_of(pool: str) -> str:
    lender, lent, _ = pool.rpartition(":lent:")
    if lent and lender != "pool":
        return f"{family_of(lender)}:lent"
    match pool.split(":", 2):
        case ["step" | "warm-up" | "new-command" as kind, _, *_]:
            return kind
        case ["pool", name, _]:
            return f"pool:{name}"
        case ["subagent", scope, *_]:
            return f"subagent:{scope if scope in ('machine', 'project') else 'session'}"
    return pool
