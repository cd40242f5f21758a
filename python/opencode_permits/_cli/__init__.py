"""The `opencode-permits` command. It parses arguments and prints, and other folders do the work.

Each command imports what it needs when it runs: `serve` must start fast, and `run` stay small.
"""

import sys
from io import TextIOWrapper
from typing import Any

import click

from .._errors import PermitsError
from .._text import printable
from .._version import VERSION
from . import explain, history, install, run, sidecar, steer, watch


class _Commands(click.Group):
    def main(self, *args: Any, **settings: Any) -> Any:
        # On Windows click would expand `*`, `~` and variables, in a command's prompt too.
        return super().main(*args, **settings, windows_expand_args=False)

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, TextIOWrapper):  # a pipe on Windows cannot take every character
                stream.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except PermitsError as error:
            raise click.ClickException("\n".join(map(printable, str(error).splitlines()))) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, message="opencode-permits %(version)s")
def main() -> None:
    """Limit how much opencode does at once.

    \b
    Examples:
      opencode-permits setup                 list the plugin in opencode.json
      opencode-permits check                 check the options there
      opencode-permits top                   watch what runs and what waits
      opencode-permits run -- opencode run … wait for memory, then start a turn
    """


for _command in (
    install.setup,
    install.plugin_path,
    install.check,
    install.completion,
    install.doctor,
    explain.explain,
    sidecar.serve,
    sidecar.stop,
    sidecar.rpc,
    watch.status,
    watch.top,
    history.report,
    history.metrics,
    steer.allow,
    steer.pause,
    steer.resume,
    steer.limit,
    steer.forget,
    steer.kill,
    steer.revoke,
    run.run,
    explain.precache,
):
    main.add_command(_command)
