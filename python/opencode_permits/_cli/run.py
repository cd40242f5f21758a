"""`run`: hold a permit for as long as a command runs."""

import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from .._errors import CommandNotFoundError, PermitsError, PermitTimeoutError
from .arguments import Duration
from .output import tell

if TYPE_CHECKING:
    from .._client.permit import Priority

TIMED_OUT = 75  # EX_TEMPFAIL: try again later
FAILED = 125
CANNOT_EXECUTE = 126
NOT_FOUND = 127


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--pool", metavar="NAME", help="Take this named pool instead of a turn.")
@click.option("--limit", type=click.IntRange(0, 2**31 - 1), metavar="N", help="0 is no limit.")
@click.option(
    "--timeout",
    type=Duration(most=2_000_000, plain=True),
    help=f"Give up waiting after this long, such as 90s or 10m, with status {TIMED_OUT}.",
)
@click.option(
    "--priority",
    type=click.Choice(["high", "normal", "low"]),
    help="Who goes first. An agent that COMMAND starts has it too.",
)
@click.option("--label", metavar="TEXT", help="Name the job in `status` and `top`.")
@click.option("--system-prompt", "prompt", metavar="TEXT", help="Add to opencode's system prompt.")
@click.option(
    "--system-prompt-file",
    "prompt_file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The same, from a UTF-8 file.",
)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def run(
    pool: str | None,
    limit: int | None,
    timeout: float | None,
    priority: "Priority | None",
    label: str | None,
    prompt: str | None,
    prompt_file: Path | None,
    command: tuple[str, ...],
) -> None:
    """Wait for a permit, run COMMAND, and release.

    Without --limit, turns are limited by OPENCODE_MAX_CONCURRENT_TURNS, else the `turn` options
    in opencode.json, else memory. A pool is limited by its entry there, else to 1.

    \b
    Examples:
      opencode-permits run -- opencode run --standalone "fix the tests"
      opencode-permits run --pool builds -- cargo build
    """
    if prompt is not None and prompt_file:
        raise click.UsageError("give --system-prompt or --system-prompt-file, not both")
    try:
        from .. import _client as client
        from .._client.command import label_of, run_under

        prompt = _read(prompt_file) if prompt_file else prompt
        take = client.turn if pool is None else partial(client.pool, pool)
        label = label or label_of(command)
        permit = take(limit=limit, timeout=timeout, label=label, priority=priority)
        status = run_under(permit, command, prompt, tell)
    except KeyboardInterrupt:
        status = -signal.SIGINT
    except CommandNotFoundError as error:
        _fail(str(error), NOT_FOUND)
    except PermitsError as error:
        _fail(str(error), TIMED_OUT if isinstance(error, PermitTimeoutError) else FAILED)
    except OSError as error:
        _fail(f"{error.filename or command[0]}: {error.strerror}", CANNOT_EXECUTE)
    _exit_like(status)


def _exit_like(status: int) -> NoReturn:
    """Exit with a child's status, or die of the signal that it died of."""
    if status < 0 and sys.platform != "win32":
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
    if status >= 2**31:
        # Windows gives a status unsigned, such as 0xC000013A for Ctrl-C. Python takes it signed.
        raise SystemExit(status - 2**32)
    raise SystemExit(status if status >= 0 else 128 - status)


def _read(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise PermitsError(f"{file} is not UTF-8; save it as UTF-8") from None


def _fail(message: str, status: int) -> NoReturn:
    tell(message)
    raise SystemExit(status)
