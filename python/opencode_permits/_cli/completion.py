"""The command that teaches a shell to complete the others."""

import click


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print a completion script for SHELL.

    \b
    Example:
      eval "$(opencode-permits completion bash)"
    """
    from click.shell_completion import shell_complete

    root, variable = ctx.find_root().command, "_OPENCODE_PERMITS_COMPLETE"
    shell_complete(root, {}, "opencode-permits", variable, f"{shell}_source")
