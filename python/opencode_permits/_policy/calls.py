"""The pools of a tool call and of a subagent."""

from fnmatch import fnmatchcase
from typing import NamedTuple

from .._config.options import CONTAINER_TOOLS, Options, PoolOptions, Scope
from .._ledger import Claim, Claims
from .facts import Call, Subagent


class Site(NamedTuple):
    """A project, and the options that it runs under."""

    project: str
    options: Options


def step_claims(site: Site, call: Call) -> Claims:
    """A session runs one step at a time, so the session can stand for the step."""
    if call.inner or call.shell:
        return ()
    return (Claim(f"step:{call.session}", site.options.tool.concurrency),)


def pool_claims(site: Site, call: Call) -> Claims:
    if call.tool in CONTAINER_TOOLS:
        return ()
    claims = []
    for name, pool in site.options.pools.items():
        # A dev server that kept a pool of "tools": ["shell"] would stop every later command.
        by_tool = not call.shell and any(fnmatchcase(call.tool, glob) for glob in pool.tools)
        if by_tool or _matching_command(pool, call):
            scoped = f"pool:{name}:{_scope(pool.scope, site, call.root)}"
            claims.append(Claim(name if pool.scope == "machine" else scoped, pool.concurrency))
    return tuple(claims)


def subagent_claims(site: Site, subagent: Subagent) -> Claims:
    if (option := site.options.subagent) is None:
        return ()
    return (Claim(f"subagent:{_scope(option.scope, site, subagent.root)}", option.concurrency),)


def matched_command(site: Site, call: Call) -> str | None:
    """The part of a shell line that put it in a pool, to show people."""
    return next(
        filter(None, (_matching_command(p, call) for p in site.options.pools.values())), None
    )


def _matching_command(pool: PoolOptions, call: Call) -> str | None:
    if call.command is None or not pool.commands:
        return None
    from .commands import first_match  # loads a parser that most sidecars never need

    return first_match(call.command, pool.commands)


def _scope(scope: Scope, site: Site, root: str) -> str:
    return {"machine": scope, "project": f"project:{site.project}", "session": root}[scope]
