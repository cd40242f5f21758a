"""Commands that set up the plugin and the shell, and check the set-up."""

import json
import os
from pathlib import Path

import click

from .._config.paths import PACKAGE_VARIABLE, Host, plugin_folder
from .._errors import PermitsError
from .output import json_option, print_json, say, tell


@click.command()
@click.option(
    "--project/--global",
    default=False,
    help="Edit this folder's config, or (the default) the one for all your projects.",
)
@click.option(
    "--host",
    type=click.Choice(["v1", "v2"]),
    help="The opencode to write for. By default, the one on PATH.",
)
@click.option(
    "--package",
    metavar="SPEC",
    help="List this git URL or tarball, in place of this install's folder.",
)
@click.option("--remove", is_flag=True, help="Take the plugin off the list.")
def setup(project: bool, host: Host | None, package: str | None, remove: bool) -> None:
    """List the plugin in opencode's config.

    Keeps comments and every other setting, and is safe to repeat.

    \b
    Examples:
      opencode-permits setup
      opencode-permits setup --project --package git+https://HOST/opencode-permits
      opencode-permits setup --remove
    """
    from .._config.installed import installed_host
    from .._install.setup import list_plugin, unlist_plugin

    if remove and package is not None:
        raise click.UsageError("give --package or --remove, not both")
    if remove:
        unlist_plugin(project, host or installed_host(), say)
    else:
        for warning in list_plugin(project, host or installed_host(), package, say):
            say(f"warning: {warning}", err=True)


@click.command("plugin-path")
def plugin_path() -> None:
    """Print the folder to list in opencode.json."""
    click.echo(plugin_folder())
    if os.environ.get(PACKAGE_VARIABLE):
        tell("this folder is in a cache that may be cleared; list the package, not the folder")


@click.command(short_help="Check the plugin's options.")
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option(
    "--host",
    type=click.Choice(["v1", "v2"]),
    help="Read the configs as this opencode does. By default, the one on PATH.",
)
@json_option
def check(file: Path | None, host: Host | None, as_json: bool) -> None:
    """Check the plugin's options in FILE, or those that hold here.

    \b
    Example:
      opencode-permits check ~/.config/opencode/opencode.json
    """
    from .._install.check import ONLY_OFF, check_options

    try:
        found = check_options(file, host)
    except PermitsError as error:
        if not as_json:
            raise
        print_json({"ok": False, "errors": str(error).splitlines()})
        raise SystemExit(1) from None

    if as_json:
        print_json({"ok": True, **found._asdict()})
        return
    idle = "; no limit is set, so nothing waits" if found.options == ONLY_OFF else ""
    say(f"{found.file}: ok{idle}")
    for option, value in found.options.items():
        say(f"  {option}: {json.dumps(value, ensure_ascii=False)}")
    for warning in found.warnings:
        say(f"warning: {warning}")


@click.command(short_help="Find faults in the set-up, and suggest limits.")
@json_option
def doctor(as_json: bool) -> None:
    """Check opencode, the config, the sidecar and model servers, and suggest limits.

    Exits with 1 if it finds a fault.
    """
    from .._install.doctor import findings, is_auto_off, suggested_options

    found, suggested = list(findings(tell)), suggested_options()
    if as_json:
        print_json({"checks": [finding._asdict() for finding in found], "suggested": suggested})
    else:
        for finding in found:
            say(f"{finding.status:<5} {finding.check}: {finding.detail}")
            if finding.fix:
                say(f"      fix: {finding.fix}")
        if is_auto_off():
            say('\nTo have the limits found for you, take "auto": false out of the options.')
        else:
            say("\nOnce listed, the plugin finds the limits for you, so no option is needed.")
        members = (f'    "{name}": {json.dumps(value)}' for name, value in suggested.items())
        say(
            "If you prefer fixed numbers, these suit this machine:\n  {\n"
            + ",\n".join(members)
            + "\n  }"
        )
    if any(finding.status == "fault" for finding in found):
        raise SystemExit(1)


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
