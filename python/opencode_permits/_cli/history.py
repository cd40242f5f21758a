"""Commands that tell what has happened. Neither starts a sidecar."""

import time
from contextlib import suppress

import click

from .._errors import PermitsError, SidecarUnavailableError
from .._home import read_endpoint, store_file
from .arguments import Duration
from .output import json_option, print_json, tell


@click.command(short_help="Say what was slow, and what to change.")
@click.option(
    "--since",
    "seconds",
    default="24h",
    show_default=True,
    type=Duration(),
    help="How far to look back. 30 days are kept.",
)
@json_option
def report(seconds: float, as_json: bool) -> None:
    """Say what work waited for, what was heavy or refused, and what to change.

    \b
    Examples:
      opencode-permits report --since 12h
      opencode-permits report --json | jq '.pools[0]'
    """
    from .._history.report import build
    from .._history.report_text import report_text
    from .._store.archive import open_archive

    now = time.time()
    with open_archive(store_file()) as archive:
        found = build(archive, now - seconds, now)
    if as_json:
        print_json(found)
    else:
        click.echo(report_text(found))


@click.command(short_help="Print metrics for Prometheus.")
def metrics() -> None:
    """Print counters, and a running sidecar's pools, in Prometheus's text format.

    \b
    Example, for node_exporter's textfile collector:
      opencode-permits metrics > permits.tmp && mv permits.tmp permits.prom
    """
    from .._client.connection import call_on
    from .._client.dial import dial
    from .._history.metrics import exposition
    from .._store.archive import EVER, open_archive
    from .._timing import patience

    totals, pools = [], None
    try:
        with open_archive(store_file()) as archive:
            totals = archive.sums(EVER)
    except PermitsError as error:
        tell(f"the counters are left out: {error}")
    with suppress(SidecarUnavailableError), dial(read_endpoint()) as socket:
        try:
            pools = call_on(socket, "lease.list", wait=patience())["pools"]
        except PermitsError as error:
            tell(f"the gauges are left out: {error}")
    click.echo(exposition(totals, pools), nl=False)
