"""What `limit` does: set or reset a pool's limit, and say what came of it."""

import shlex
from collections.abc import Callable, Iterator

from .._config.options import Options
from .._config.reading import read_here
from .._errors import PermitsError
from .._pools import CORES, MACHINE_POOLS, is_within, parse
from .connection import call
from .pool_names import exists, is_shared, meant, option_for
from .shared import reach


def set_limit(pool: str, limit: int | None, say: Callable[[str], None]) -> list[str]:
    """A `limit` of None resets the pool. `say` is told what is done. Returns warnings."""
    try:
        options, warnings = read_here().options(), []
    except PermitsError as error:  # A broken config must not keep a person from steering.
        options, warnings = Options(), [f"The config here is left out: {error}"]
    # A pool that the config here shares may be given without its prefix.
    if (reached := reach()) and is_shared(pool, options) and not parse(pool).prefix:
        pool = f"{reached['prefix']}{pool}"
    rows = call("lease.list")["pools"]
    call("pool.limit", {"name": pool, "limit": limit})

    if limit is None:
        say(f"{pool} follows its configured limits.")
        if pool in MACHINE_POOLS:
            say("Forgot what commands cost.")
        for row in rows:
            if is_within(row["name"], pool) and "note" in row:
                say(f"Forgot, of {row['name']}: {row['note']}.")
        return warnings
    in_use = [row["name"] for row in rows if row["used"] or row["waiting"] or "note" in row]
    if not exists(pool, in_use, options):
        warnings += _unused(pool, limit, in_use, options)
    amount = parse(pool).key.amount(limit) + ", since N is in hundredths" * (pool == CORES)
    say(f"{pool} has a limit of {amount}." if limit else f"{pool} has no limit.")
    return warnings


def _unused(pool: str, limit: int, in_use: list[str], options: Options) -> Iterator[str]:
    yield f"Nothing uses that pool, so this has no effect. To undo it: {_command(pool, '--reset')}"
    if pools := meant(pool, in_use, options)[:5]:
        yield "You may have meant:"
        yield from (f"  {_command(name, str(limit))}" for name in pools)
    else:
        yield "`opencode-permits status` gives pools' names."
    for name in [pool, *pools]:
        if not exists(name, in_use, options) and (option := option_for(name, limit)):
            yield f"There is no {name} until the plugin's options have this:"
            yield f"  {option}"


def _command(pool: str, argument: str) -> str:
    return shlex.join(["opencode-permits", "limit", pool, argument])
