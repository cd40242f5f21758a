"""Commands that show the ledger and change it."""

import shlex
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from .._errors import PermitsError
from .output import json_option, print_json, say

if TYPE_CHECKING:
    from .._config.options import Options


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show what runs, what waits and why, and every pool.

    \b
    Example:
      opencode-permits status --json | jq '.waiting | length'
    """
    from .._client import leases
    from .shared import reach_if_possible

    reach_if_possible()
    if as_json:
        print_json(leases())
        return
    from .._machine.system.processes import Trees
    from .views import status_text

    listing = leases()
    click.echo(status_text(listing, Trees().measure() if listing["leases"] else []))


@click.command()
@click.option("--once", is_flag=True, help="Print one frame. The default when not on a terminal.")
@json_option
def top(once: bool, as_json: bool) -> None:
    """Watch pools, what runs, what waits and why. Ctrl-C leaves."""
    from rich.console import Console, RenderableType
    from rich.live import Live
    from rich.text import Text

    from .._client.connection import ask_if_running, leases
    from .._machine.system.processes import Trees
    from .shared import reach_if_possible
    from .views import top_frame

    if as_json:
        reach_if_possible()
        print_json({**leases(), "stats": ask_if_running("lease.stats")})
        return
    console, trees = Console(), Trees()

    def frame() -> RenderableType:
        reach_if_possible()
        listing, stats = leases(), ask_if_running("lease.stats")
        return top_frame(listing, stats, trees.measure() if listing["leases"] else [], console.size)

    if once or not sys.stdout.isatty():
        console.print(frame())
        return
    with (
        suppress(KeyboardInterrupt),
        Live(console=console, screen=True, auto_refresh=False) as live,
    ):
        while True:
            try:
                live.update(frame(), refresh=True)
            except PermitsError as error:  # the next sidecar may be a moment away
                live.update(Text(str(error)), refresh=True)
            time.sleep(0.5)


@click.command()
@click.argument("pool")
@click.argument("limit", metavar="[N]", required=False, type=click.IntRange(min=0))
@click.option(
    "--reset", is_flag=True, help="Go back to the configured limits, and forget what was learnt."
)
def limit(pool: str, limit: int | None, reset: bool) -> None:
    """Set POOL's limit to N now, and until --reset. 0 is no limit.

    \b
    Examples:
      opencode-permits limit builds 2
      opencode-permits limit subagent:machine 1
      opencode-permits limit builds --reset
    """
    from .._client.connection import call
    from .._pools import CORES, MACHINE_POOLS, is_within, parse

    if reset == (limit is not None):
        raise click.UsageError("give either N or --reset")
    pool = _in_full(pool)
    rows = call("lease.list")["pools"]
    call("pool.limit", {"name": pool, "limit": limit})
    if limit is not None:
        amount = parse(pool).key.amount(limit) + ", since N is in hundredths" * (pool == CORES)
        say(f"{pool} has a limit of {amount}." if limit else f"{pool} has no limit.")
        in_use = [row["name"] for row in rows if row["used"] or row["waiting"] or "note" in row]
        _warn_if_unused(pool, limit, in_use)
        return
    say(f"{pool} follows its configured limits.")
    if pool in MACHINE_POOLS:
        say("Forgot what commands cost.")
    for row in rows:
        if is_within(row["name"], pool) and "note" in row:
            say(f"Forgot, of {row['name']}: {row['note']}.")


def _in_full(pool: str) -> str:
    """A pool that the config here shares may be given without its prefix."""
    from .._pools import parse
    from .pool_names import is_shared
    from .shared import reach

    reached = reach()
    if reached and is_shared(pool, _options_here()) and not parse(pool).prefix:
        return f"{reached['prefix']}{pool}"
    return pool


def _options_here() -> "Options":
    from .._config.options import Options
    from .._config.reading import read_here

    with suppress(PermitsError):  # A broken config must not keep a person from steering.
        return read_here().options()
    return Options()


def _warn_if_unused(pool: str, limit: int, in_use: list[str]) -> None:
    from .pool_names import exists, meant, option_for

    options = _options_here()
    if exists(pool, in_use, options):
        return
    undo = _again(pool, "--reset")
    lines = [f"Nothing uses that pool, so this has no effect. To undo it: {undo}"]
    if pools := meant(pool, in_use, options)[:5]:
        lines += ["You may have meant:", *(f"  {_again(name, str(limit))}" for name in pools)]
    else:
        lines += ["`opencode-permits status` gives pools' names."]
    for name in [pool, *pools]:
        if not exists(name, in_use, options) and (option := option_for(name, limit)):
            lines += [f"There is no {name} until the plugin's options have this:", f"  {option}"]
    for line in lines:
        say(line, err=True)


def _again(pool: str, argument: str) -> str:
    return shlex.join(["opencode-permits", "limit", pool, argument])


@click.command(short_help="Free a stuck lease for good.")
@click.argument("key")
def revoke(key: str) -> None:
    """Free the lease, or fail the waiter, that `status` lists as KEY.

    Running work is not stopped; it is no longer counted.

    \b
    Example:
      opencode-permits revoke 3fa12
    """
    from .._client.connection import call
    from .shared import reach_if_possible

    reach_if_possible()
    call("lease.revoke", {"key": key})
    say(f"Revoked {key}.")
