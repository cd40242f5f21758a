"""Commands that put the plugin into opencode's config, and check it there."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .._config.paths import CONTENT_VARIABLE, NAMES, config_files, global_folder, plugin_folder
from .._errors import PermitsError
from .._home import write_atomically
from .opencode import version_of
from .output import json_option, print_json, say

if TYPE_CHECKING:
    from .._config.document import Document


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
def setup(project: bool, host: str | None) -> None:
    """List the plugin in opencode's config.

    Keeps comments and every other setting, and is safe to repeat.

    \b
    Example:
      opencode-permits setup --project
    """
    from .._config.document import Document

    folders = [Path.cwd(), Path.cwd() / ".opencode"] if project else [global_folder()]
    candidates = [folder / name for folder in folders for name in NAMES]
    documents = [Document.read(path) for path in candidates if path.exists()]
    if not documents:
        documents = [Document.parse("", str(candidates[0]), folders[0])]
    document = next((each for each in documents if each.listing()), documents[0])

    if host is None and (version := version_of()):
        host = "v2" if version >= (2,) else "v1"
    listing = document.listing()
    if host == "v1" and listing and listing.keys[0] == "plugins":
        raise PermitsError(
            f'{document.name} lists the plugin under "plugins", which opencode v1 does not read.'
            ' Move it to "plugin": [[PATH, OPTIONS]], which v1 and v2 both read.'
        )
    v2 = host == "v2" or (host is None and "plugins" in document.data)
    # A project's entry replaces the global one, so an empty one would lift every limit.
    applying = [
        found for each in (documents_here() if project else ()) if (found := each.listing())
    ]
    options = applying[-1].options if applying else {"auto": True}
    text = document.with_plugin(plugin_folder(), "plugins" if v2 else "plugin", options)
    if text == document.text:
        say(f"The plugin is already listed in {document.name}")
        return
    _save(Path(document.name), text)
    say(f"Listed the plugin in {document.name}")
    if not listing and applying:
        say("It starts as a copy of the options that applied here, and replaces them from now on.")
    elif not listing:
        say('With {"auto": true} it finds the limits of this machine and of your models by itself.')


def _save(path: Path, text: str) -> None:
    target = path.resolve()  # A config is often a link to a dotfile, and must stay one.
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # The rename below would replace a read-only file, so first see that it may be written.
        target.open("ab").close()
        write_atomically(target, text.encode(), target.stat().st_mode)
    except OSError as error:
        raise PermitsError(f"cannot write {path}: {error.strerror}") from None


@click.command("plugin-path")
def plugin_path() -> None:
    """Print the folder to list in opencode.json."""
    click.echo(plugin_folder())


@click.command(short_help="Check the plugin's options.")
@click.argument("file", required=False, type=click.Path(path_type=Path))
@json_option
def check(file: Path | None, as_json: bool) -> None:
    """Check the plugin's options in FILE, or in the configs that apply here.

    \b
    Example:
      opencode-permits check ~/.config/opencode/opencode.json
    """
    from .._config.document import Document, with_options
    from .._config.providers import unknown_keys
    from .._config.validate import cautions

    try:
        documents = [Document.read(file.absolute())] if file else documents_here()
        listed = with_options(documents)
        if not listed:
            where = file or "any config that applies here"
            raise PermitsError(f"the plugin is not listed in {where}; run `opencode-permits setup`")
    except PermitsError as error:
        if not as_json:
            raise
        print_json({"ok": False, "errors": str(error).splitlines()})
        raise SystemExit(1) from None

    document, options = listed[-1]
    warnings = [f"its options replace those in {other.name}" for other, _ in listed[:-1]]
    warnings += cautions(options)
    with suppress(PermitsError):  # the providers of FILE may be defined in any of the others
        documents = documents + documents_here() if file else documents
    warnings += unknown_keys(options, documents)
    given = options.model_dump(by_alias=True, exclude_unset=True)
    if as_json:
        print_json({"ok": True, "file": document.name, "options": given, "warnings": warnings})
        return
    say(f"{document.name}: ok" + ("" if given else "; no limit is set, so nothing waits"))
    for name, value in given.items():
        say(f"  {name}: {json.dumps(value, ensure_ascii=False)}")
    for warning in warnings:
        say(f"warning: {warning}")


def documents_here() -> "list[Document]":
    from .._config.document import read_all

    return read_all(config_files(), os.environ.get(CONTENT_VARIABLE), Path.cwd())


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
