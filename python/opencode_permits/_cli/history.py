"""Commands that tell what has happened. Neither starts a sidecar."""

import re
import time

import click

from .._home import store_file
from .output import json_option, print_json

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 24 * 3600}


def _seconds(_context: click.Context, _parameter: click.Parameter, text: str) -> float:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhd])", text)
    if not found or not float(found[1]):
        raise click.BadParameter("use a time such as 90m, 24h or 7d")
    return float(found[1]) * _SECONDS_IN[found[2]]


@click.command(short_help="Say what was slow, and what to change.")
@click.option(
    "--since",
    "seconds",
    default="24h",
    show_default=True,
    metavar="TIME",
    callback=_seconds,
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
    from .._store.archive import open_archive
    from .report_text import report_text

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
    from .prometheus import exposition

    click.echo(exposition(), nl=False)
