"""How commands print."""

import json

import click

from .._text import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def say(text: str, *, err: bool = False) -> None:
    click.echo("\n".join(map(printable, text.split("\n"))), err=err)


def tell(line: str) -> None:
    """A remark beside the command's own output, such as what it waits for."""
    say(f"opencode-permits: {line}", err=True)
