"""Commands that show what the options here would do: with a shell line, and with a prompt."""

import shlex
import time
from pathlib import Path

import click

from .output import json_option, print_json, say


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
    from .._calls.explain import explain_pools
    from .._config.overrides import limits_in_force, load_temporary
    from .._config.reading import read_here
    from .._machine.explain import explain_cost

    line = command[0] if len(command) == 1 else shlex.join(command)
    options, overrides = read_here().options(), limits_in_force(time.time())
    say("\n".join(explain_pools(options, overrides, str(Path.cwd()), line)))
    say("\n".join(explain_cost(options, overrides, line)))
    if load_temporary().paused_at:
        say("New work is paused: limited work, unless light, waits for `opencode-permits resume`.")


@click.command(short_help="Show this project's base context.")
@json_option
def precache(as_json: bool) -> None:
    """Show this project's base context, and how much providers served from cache.

    The block goes to stdout and the rest to stderr.

    \b
    Example:
      opencode-permits precache | less
    """
    from .._client.connection import ask_if_running
    from .._config.options import PrecacheOptions
    from .._config.reading import read_here
    from .._precache.block import build

    options = read_here().options().precache
    block = build(Path.cwd(), options or PrecacheOptions())
    warnings = list(block.warnings)
    if options is None:
        warnings.append('precache is off; this is what "precache": {} would send')
    rows = (ask_if_running("lease.stats") or {"cache": []})["cache"]
    cache = next((row for row in rows if Path(row["project"]).resolve() == Path.cwd()), None)
    version, size = block.snapshot.version, len(block.text.encode())

    if as_json:
        about = {"version": version, "bytes": size, "cache": cache, "warnings": warnings}
        print_json({**about, "text": block.text})
        return
    say(block.text.expandtabs())
    say(f"\nversion {version}, {size} bytes", err=True)
    if cache:
        share = cache["cachedTokens"] / cache["promptTokens"]
        total = f"{cache['promptTokens']} prompt tokens in {cache['requests']} requests"
        say(f"read from cache: {share:.0%} of {total}", err=True)
    else:
        say("read from cache: no provider has reported to this sidecar yet", err=True)
    for warning in warnings:
        say(f"warning: {warning}", err=True)
