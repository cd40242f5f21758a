"""`explain`: what the options here would make of a shell line."""

import shlex
import time
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .._home import store_file
from .._text import duration
from .output import say

if TYPE_CHECKING:
    from .._config.options import MachineOptions, PoolOptions

_SHELL_TOOLS = "shell", "bash"


@click.command(
    context_settings={"allow_interspersed_args": False},
    short_help="Say which pools a shell line would take, and its cost.",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def explain(command: tuple[str, ...]) -> None:
    """Say which pools COMMAND would take here, why, and what it is expected to cost.

    It runs nothing. Put a whole line in quotes.

    \b
    Examples:
      opencode-permits explain -- cargo test
      opencode-permits explain -- 'cd app && npm t | tail'
    """
    from .._config.reading import read_here

    line = command[0] if len(command) == 1 else shlex.join(command)
    options = read_here().options()
    reasons = [text for name, pool in options.pools.items() for text in _pool(name, pool, line)]
    say("\n".join([*(reasons or ["It takes no named pool."]), *_machine(options.machine, line)]))


def _pool(name: str, pool: "PoolOptions", line: str) -> Iterator[str]:
    from .._calls.globs import verdicts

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


def _machine(options: "MachineOptions", line: str) -> Iterator[str]:
    from .._machine.costs import GUESS, MB
    from .._machine.expectations import Costs, Name
    from .._machine.kinds import kind_of
    from .._machine.system.checkouts import repository_of
    from .._pools import BUDGET, CORES, FREE_MEMORY
    from .._store.store import Store

    if not options.is_on:
        yield 'Memory and cores are not limited or measured here; {"auto": true} would do both.'
        return
    if (kind := kind_of(line)) is None:
        yield "It is on the list of light commands, so it never waits for memory or cores."
        return
    name, store = Name(kind, repository_of(str(Path.cwd()))), Store(store_file(), time.monotonic)
    cost = Costs(store).of(name)
    yield f"Its kind is `{kind}`, in {name.repository}."
    if store.trouble:
        yield f"Warning: {store.trouble}."
    if cost is None:
        yield (
            f"None has been measured. The first is taken to need {GUESS.memory / MB:.0f} MB and one"
            " core, and others of its kind start in waves."
        )
    else:
        yield (
            f"Expected: {cost.memory / MB:,.0f} MB at its peak and {cost.cores:.1f} cores, for"
            f" {duration(cost.seconds * 1000)}, by {cost.runs} run{'s' * (cost.runs > 1)}."
        )
    if cost and cost.is_light:
        yield "That is light, so it never waits for memory or cores."
        return
    if options.memory == "auto":
        yield f"It takes the pool {FREE_MEMORY} (what is free, less {options.reserve})."
    elif options.memory:
        yield f"It takes the pool {BUDGET} ({options.memory})."
    if options.cpus:
        cores = "twice the cores" if options.cpus == "auto" else f"{options.cpus:g} cores"
        yield f"It takes the pool {CORES} ({cores})."
