"""What `limit` and `forget` do, and what they say of it."""

import math
import re
import shlex
from collections.abc import Callable, Iterator

from .._config.amounts import SIZE, absolute, size_in_bytes
from .._config.options import Options
from .._config.reading import read_here
from .._errors import PermitsError
from .._model import MAX_NUMBER
from .._pools import MACHINE_KINDS, Cores, Megabytes, parse
from .._text import duration
from .connection import call
from .limits import usable_memory
from .pool_names import exists, is_shared, meant, option_for
from .shared import reach, reach_if_possible

_WHOLE = re.compile(r"\+?\d{1,20}")
_CORES = re.compile(r"(\d{1,9}(?:\.\d+)?|\.\d+) ?(?:cores?|cpus?|c)?", re.IGNORECASE)
_UNIT_HINTS = [
    (Cores, "A whole number is in hundredths of a core. For cores, write 4cores."),
    (Megabytes, "A whole number is in MB. For gigabytes, write 8GB."),
]


def permits_in(value: str, pool: str) -> int:
    """A whole number is always the pool's own permits. Raises ValueError, with what to write."""
    key = parse(pool).key
    if _WHOLE.fullmatch(value):
        permits = int(value)
    elif isinstance(key, Megabytes):
        if not re.fullmatch(SIZE, value):
            raise ValueError("use a size such as 2GB or 50%, or 0 for no limit")
        permits = math.ceil(size_in_bytes(absolute(value, usable_memory)) / 10**6)
    elif isinstance(key, Cores):
        if not (cores := _CORES.fullmatch(value)):
            raise ValueError("use a number of cores such as 4cores or 1.5, or 0 for no limit")
        permits = math.ceil(round(float(cores[1]) * 100, 6))
    elif (name := pool.removeprefix("machine.")) in MACHINE_KINDS:
        raise ValueError(f"that pool is called {name}:machine")
    else:
        raise ValueError("use a whole number such as 4, or 0 for no limit")
    if permits > MAX_NUMBER:
        raise ValueError(f"use at most {key.amount(MAX_NUMBER)}, or 0 for no limit")
    return permits


def set_limit(
    pool: str, limit: int | None, seconds: float | None, say: Callable[[str], None]
) -> list[str]:
    """A `limit` of None resets the pool. `say` is told what is done. Returns warnings."""
    try:
        options, warnings = read_here().options(), []
    except PermitsError as error:  # A broken config must not keep a person from steering.
        options, warnings = Options(), [f"The config here is left out: {error}"]
    # A pool that the config here shares may be given without its prefix.
    if (reached := reach()) and is_shared(pool, options) and not parse(pool).prefix:
        pool = f"{reached['prefix']}{pool}"
    rows = call("lease.list")["pools"]
    for_a_while = {"forMs": math.ceil(seconds * 1000)} if seconds else {}
    call("pool.limit", {"name": pool, "limit": limit, **for_a_while})

    if limit is None:
        if any(row["name"] == pool and row["overridden"] for row in rows):
            say(f"{pool} follows its configured limits.")
        else:
            say(f"{pool} had no override. To forget what was learnt: {_command('forget', pool)}")
        return warnings
    in_use = [row["name"] for row in rows if row["used"] or row["waiting"] or "note" in row]
    if not exists(pool, in_use, options):
        warnings += _unused(pool, limit, in_use, options)
    amount = f"a limit of {parse(pool).key.amount(limit)}" if limit else "no limit"
    say(f"{pool} has {amount}{f' for {duration(seconds * 1000)}' if seconds else ''}.")
    if 0 < limit < 100:
        warnings += [hint for kind, hint in _UNIT_HINTS if isinstance(parse(pool).key, kind)]
    return warnings


def forget(pool: str | None) -> list[str]:
    """Returns the lines to show."""
    reach_if_possible()
    forgotten = call("pool.forget", {"name": pool})
    lines = [f"Forgot, of {name}: {note}." for name, note in forgotten["pools"].items()]
    lines += ["Forgot what commands cost."] * forgotten["costs"]
    return lines or [f"Nothing was learnt of {pool}. `opencode-permits status` shows what is."]


def _unused(pool: str, limit: int, in_use: list[str], options: Options) -> Iterator[str]:
    undo = _command("limit", pool, "--reset")
    yield f"Nothing uses that pool now, and no option here makes it. To undo this: {undo}"
    if pools := meant(pool, in_use, options)[:5]:
        yield "You may have meant:"
        yield from (f"  {_command('limit', name, str(limit))}" for name in pools)
    else:
        yield "`opencode-permits status` gives pools' names."
    for name in [pool, *pools]:
        if not exists(name, in_use, options) and (option := option_for(name, limit)):
            yield f"There is no {name} here until the plugin's options have this:"
            yield f"  {option}"


def _command(*words: str) -> str:
    return shlex.join(["opencode-permits", *words])
