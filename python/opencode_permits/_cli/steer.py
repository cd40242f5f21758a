"""Commands that show the ledger and change it."""

import sys
import time
from contextlib import suppress

import click

from .._errors import PermitsError
from .output import json_option, print_json, say


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show every pool, lease and waiter.

    \b
    Example:
      opencode-permits status --json | jq '.waiting | length'
    """
    from .._client import leases

    if as_json:
        print_json(leases())
        return
    from .views import status_text

    click.echo(status_text(leases()))


@click.command()
@click.option("--once", is_flag=True, help="Print one frame. The default when not on a terminal.")
@json_option
def top(once: bool, as_json: bool) -> None:
    """Watch pools, holders, queues, waits and reclaims. Ctrl-C leaves."""
    from rich.console import Console, RenderableType
    from rich.live import Live
    from rich.text import Text

    from .._client.connection import ask_if_running, leases
    from .views import top_frame

    if as_json:
        print_json({**leases(), "stats": ask_if_running("lease.stats")})
        return
    console = Console()

    def frame() -> RenderableType:
        return top_frame(leases(), ask_if_running("lease.stats"), console.size)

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
    from .._policy.pools import is_within

    if reset == (limit is not None):
        raise click.UsageError("give either N or --reset")
    rows = [row for row in call("lease.list")["pools"] if is_within(row["name"], pool)]
    call("pool.limit", {"name": pool, "limit": limit})
    say(f"{pool} follows its configured limits." if reset else f"{pool} has a limit of {limit}.")
    forgotten = [row for row in rows if reset and "note" in row]
    for row in forgotten:
        say(f"Forgot, of {row['name']}: {row['note']}.")
    if not forgotten and pool not in [row["name"] for row in rows]:
        say("Nothing uses that pool now; `opencode-permits status` gives pools' names.", err=True)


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

    call("lease.revoke", {"key": key})
    say(f"Revoked {key}.")
