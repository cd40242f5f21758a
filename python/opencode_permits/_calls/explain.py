"""What `explain` says of the named pools that a shell line would take."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from .._config.options import Options, PoolOptions
from .globs import verdicts

_SHELL_TOOLS = "shell", "bash"


def explain_pools(options: Options, line: str) -> list[str]:
    reasons = [text for name, pool in options.pools.items() for text in _pool(name, pool, line)]
    return reasons or ["It takes no named pool."]


def _pool(name: str, pool: PoolOptions, line: str) -> Iterator[str]:
    found = list(verdicts(line, pool.commands))
    why = [f'`{v.command}` matches "{v.glob}"' for v in found if v.excluded_by is None]
    why += [
        f'the tool {tool} matches "{glob}"'
        for glob in pool.tools
        for tool in _SHELL_TOOLS
        if fnmatchcase(tool, glob)
    ]
    if why:
        limit = f"{pool.concurrency} at once" if pool.concurrency else "no limit"
        yield f"It takes the pool {name} ({limit}): {why[0]}."
    elif found:
        yield f'It does not take the pool {name}: "{found[0].excluded_by}" excludes it.'
