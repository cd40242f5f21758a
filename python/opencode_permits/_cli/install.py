"""Commands that put the plugin into opencode's config, and check it there."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .._config.paths import PACKAGE_VARIABLE, Host, plugin_folder
from .._errors import PermitsError
from .output import json_option, print_json, say, tell

if TYPE_CHECKING:
    from .._config.document import Document, Listing

_NOT_LISTED = "the plugin is not listed in {}; run `opencode-permits setup`"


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
        unlist_plugin(project, host or installed_host())
    else:
        list_plugin(project, host or installed_host(), package)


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
    from .._config.validate import cautions
    from .._install.providers import unknown_keys

    try:
        in_force, documents, warnings = _in_file(file, host) if file else _here(host)
        options = in_force.checked()
    except PermitsError as error:
        if not as_json:
            raise
        print_json({"ok": False, "errors": str(error).splitlines()})
        raise SystemExit(1) from None

    warnings += cautions(options) + unknown_keys(options, documents)
    name, given = in_force.document.name, options.model_dump(by_alias=True, exclude_unset=True)
    if as_json:
        found = {"file": name, "package": in_force.written, "options": given, "warnings": warnings}
        print_json({"ok": True, **found})
        return
    say(f"{name}: ok" + ("" if given else "; no limit is set, so nothing waits"))
    for option, value in given.items():
        say(f"  {option}: {json.dumps(value, ensure_ascii=False)}")
    for warning in warnings:
        say(f"warning: {warning}")


def _here(host: Host | None) -> "tuple[Listing, list[Document], list[str]]":
    """The entry to check, the configs that may define its providers, and warnings."""
    from .._config.hosts import is_gone_folder
    from .._config.reading import read_here

    reading = read_here(host)
    # Release 0.1.0 passed a folder that is gone, as a config from another machine may list one.
    if reading.in_force is None or (reading.faults() and not is_gone_folder(reading.in_force)):
        faults = [f"opencode {reading.host} will not load the plugin", *reading.faults()]
        nowhere = _NOT_LISTED.format("any config that applies here")
        raise PermitsError("\n".join(faults) if faults[1:] else nowhere)
    reading.check_all()
    warnings = [f"its options replace those in {each.document.name}" for each in reading.replaced()]
    warnings += [f"opencode will run without limits: {fault}" for fault in reading.faults()]
    return reading.in_force, reading.documents, [*warnings, *reading.surprises()]


def _in_file(file: Path, host: Host | None) -> "tuple[Listing, list[Document], list[str]]":
    from .._config.document import Document
    from .._config.hosts import bare_names, unloadable
    from .._config.reading import read_here

    document = Document.read(Path(os.path.normpath(file.absolute())))
    if not (listings := document.listings()):
        raise PermitsError(_NOT_LISTED.format(file))
    warnings = bare_names([document])
    with suppress(PermitsError):  # FILE can be sound while another config is broken.
        reading = read_here(host)
        causes = [why for each, why in reading.ignored if each.id == listings[-1].id]
        if not causes and (fault := unloadable(listings[-1], reading.host)):
            causes = [fault]
        warnings += [f"these options do not hold here: {why}" for why in causes]
        return listings[-1], [document, *reading.documents], warnings
    return listings[-1], [document], warnings
