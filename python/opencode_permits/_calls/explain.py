"""What `explain` says of the named pools that a shell line would take."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase

from .._config.options import Options, PoolOptions
from .._pools import Named, limit_in_words
from .globs import verdicts

_SHELL_TOOLS = "shell", "bash"


def explain_pools(
    options: Options, overrides: Mapping[str, int], project: str, line: str
) -> list[str]:
    reasons: list[str] = []
    for name, pool in options.pools.items():
        limit = f"{pool.concurrency} at once" if pool.concurrency else "no limit"
        if pool.scope == "shared":
            limit += " on all machines, unless `status` shows another limit"
        else:
            key = Named.scoped(name, pool.scope, project, root="")
            limit = limit_in_words(key, overrides, limit)
        reasons += _pool(name, pool, limit, line)
    return reasons or ["It takes no named pool."]


def _pool(name: str, pool: PoolOptions, limit: str, line: str) -> Iterator[str]:
    found = list(verdicts(line, pool.commands))
    why = [f'`{v.command}` matches "{v.glob}"' for v in found if v.excluded_by is None]
    why += [
        f'the tool {tool} matches "{glob}"'
        for glob in pool.tools
        for tool in _SHELL_TOOLS
        if fnmatchcase(tool, glob)
    ]
    if why:
        yield f"It takes the pool {name} ({limit}): {why[0]}."
    elif found:
        yield f'It does not take the pool {name}: "{found[0].excluded_by}" excludes it.'
