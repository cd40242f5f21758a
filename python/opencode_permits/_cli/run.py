"""`run`: hold a permit for as long as a command runs."""

import shlex
import shutil
import signal
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from .._config.installed import version_of
from .._errors import PermitsError, PermitTimeoutError
from .child import exit_like, run_child
from .output import tell

if TYPE_CHECKING:
    from .._client.permit import Permit, Priority

TIMED_OUT = 75  # EX_TEMPFAIL: try again later
FAILED = 125
CANNOT_EXECUTE = 126
NOT_FOUND = 127

_CMD_SYNTAX = frozenset('"%&|<>^!\r\n')


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--pool", metavar="NAME", help="Take this named pool instead of a turn.")
@click.option("--limit", type=click.IntRange(0, 2**31 - 1), metavar="N", help="0 is no limit.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 2_000_000),
    metavar="SECONDS",
    help=f"Give up waiting after this long, with status {TIMED_OUT}.",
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
    # Found now, so that a typo does not wait in line. On Windows this also finds opencode.cmd.
    program = shutil.which(command[0])
    if program is None and not Path(command[0]).is_file():
        _fail(f"{command[0]}: command not found", NOT_FOUND)
    # Windows hands a batch file's arguments to cmd.exe, which has no quoting that is safe.
    if Path(program or "").suffix.lower() in (".cmd", ".bat") and _CMD_SYNTAX & set(
        "".join(command[1:])
    ):
        _fail(f"cmd.exe would act on these arguments; run the .exe that {program} starts", FAILED)
    try:
        prompt = _read(prompt_file) if prompt_file else prompt
        # Only the first words: the rest is often the user's prompt.
        label = label or shlex.join([Path(command[0]).name, *command[1:2]])
        permit = _permit(pool, limit, timeout, priority, label)
        status = _run(permit, pool, prompt, program or command[0], command)
    except KeyboardInterrupt:
        status = -signal.SIGINT
    except PermitsError as error:
        _fail(str(error), TIMED_OUT if isinstance(error, PermitTimeoutError) else FAILED)
    except OSError as error:
        _fail(f"{error.filename or command[0]}: {error.strerror}", CANNOT_EXECUTE)
    exit_like(status)


def _permit(
    pool: str | None,
    limit: int | None,
    timeout: float | None,
    priority: "Priority | None",
    label: str,
) -> "Permit":
    from .. import _client as client

    if pool is None:
        return client.turn(limit=limit, timeout=timeout, label=label, priority=priority)
    return client.pool(pool, limit=limit, timeout=timeout, label=label, priority=priority)


def _run(
    permit: "Permit",
    pool: str | None,
    prompt: str | None,
    program: str,
    command: tuple[str, ...],
) -> int:
    from .. import _client as client
    from .._client.connection import call
    from .._client.limits import limit_query

    permit._enter(tell)
    try:
        # After the wait, since asking opencode for its version takes memory too.
        if (prompt or pool) and (fix := _needs_own_server(command)):
            if prompt:
                raise PermitsError(f"opencode's server would ignore the system prompt; {fix}")
            if call("_process.limit", limit_query(pool))["limit"]:
                raise PermitsError(f"the agent would wait for ever behind this permit; {fix}")
        with client.system_prompt(prompt, permit.env()) as env:
            # It describes this install, and the command may run another.
            env.pop("OPENCODE_PERMITS_PACKAGE", None)
            return run_child(program, command, env, permit._started)
    finally:
        permit.__exit__()


def _needs_own_server(command: tuple[str, ...]) -> str | None:
    """The fix, if the turn would run in a server that does not see this environment."""
    if not Path(command[0]).stem.startswith("opencode") or "permits" in Path(command[0]).stem:
        return None
    flags = {word.partition("=")[0] for word in command[1:]}
    if remote := flags & {"--server", "--attach"}:
        return f"leave out {remote.pop()}"
    shared = not flags & {"--standalone", "serve"} and (version_of(command[0]) or ()) >= (2,)
    return "add --standalone to the opencode command" if shared else None


def _read(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise PermitsError(f"{file} is not UTF-8; save it as UTF-8") from None


def _fail(message: str, status: int) -> NoReturn:
    tell(message)
    raise SystemExit(status)
