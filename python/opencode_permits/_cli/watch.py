"""Commands that show what runs and what waits."""

import sys
from contextlib import suppress

import click

from .._errors import PermitsError
from .output import json_option, print_json


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show what runs, what waits and why, and every pool.

    \b
    Example:
      opencode-permits status --json | jq '.waiting | length'
    """
    from .._client import leases
    from .._client.shared import reach_if_possible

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
    """Watch pools, what runs, what waits and why. Press q to leave."""
    from rich.console import Console, RenderableType
    from rich.live import Live
    from rich.text import Text

    from .._client import leases
    from .._client.connection import ask_if_running
    from .._client.shared import reach_if_possible
    from .._machine.system.processes import Trees
    from .keys import keys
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
        keys() as read_keys,
        Live(console=console, screen=True, auto_refresh=False) as live,
    ):
        while True:
            try:
                live.update(frame(), refresh=True)
            except PermitsError as error:  # the next sidecar may be a moment away
                live.update(Text(str(error)), refresh=True)
            if "q" in read_keys(0.5).lower():
                return
