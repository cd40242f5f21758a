"""The pools of a tool call and of a subagent."""

from fnmatch import fnmatchcase

from .._config.options import CONTAINER_TOOLS, Options, PoolOptions
from .._facts import Call, Subagent
from .._ledger import Claim, Claims
from .._pools import Named, Sharing, Step, SubagentSlots


def step_claims(options: Options, call: Call) -> Claims:
    if call.inner or call.shell:
        return ()
    return (Claim(Step(call.session), options.tool.concurrency),)


def pool_claims(options: Options, project: str, call: Call, *, shared: bool = False) -> Claims:
    """On this machine's pools, or else on the shared ones under their plain names."""
    if call.tool in CONTAINER_TOOLS or call.deferred:
        return ()
    claims = []
    for name, pool in options.pools.items():
        if (pool.scope == "shared") != shared:
            continue
        # A dev server that kept a pool of "tools": ["shell"] would stop every later command.
        by_tool = not call.shell and any(fnmatchcase(call.tool, glob) for glob in pool.tools)
        if by_tool or _matching_command(pool, call):
            key = Named.scoped(name, pool.scope, project, call.root)
            claims.append(Claim(key, pool.concurrency))
    return tuple(claims)


def subagent_claims(
    options: Options, project: str, subagent: Subagent, sharing: Sharing | None = None
) -> Claims:
    if (option := options.subagent) is None:
        return ()
    claims = (Claim(SubagentSlots(option.scope, project, subagent.root), option.concurrency),)
    return sharing.of(claims) if sharing and option.scope == "shared" else claims


def matched_command(options: Options, call: Call) -> str | None:
    """The part of a shell line that puts it in a named pool."""
    matches = (_matching_command(pool, call) for pool in options.pools.values())
    return next(filter(None, matches), None)


def _matching_command(pool: PoolOptions, call: Call) -> str | None:
    if call.command is None or not pool.commands:
        return None
    from .globs import first_match  # loads a parser that most sidecars never need

    return first_match(call.command, pool.commands)
