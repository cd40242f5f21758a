"""`explain`: what the options here would make of a shell line."""

import shlex

import click

from .output import say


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
    from .._config.reading import read_here
    from .._machine.explain import explain_cost

    line = command[0] if len(command) == 1 else shlex.join(command)
    options = read_here().options()
    say("\n".join([*explain_pools(options, line), *explain_cost(options.machine, line)]))
