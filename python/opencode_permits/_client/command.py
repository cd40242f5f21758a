"""What `run` does: hold a permit for as long as a command runs."""

import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from .._config.installed import version_of
from .._config.paths import PACKAGE_VARIABLE
from .._errors import CommandNotFoundError, PermitsError
from .child import run_child
from .connection import call
from .limits import limit_query
from .permit import Permit
from .prompt import system_prompt

_CMD_SYNTAX = frozenset('"%&|<>^!\r\n')


def label_of(command: Sequence[str]) -> str:
    """Only the first words, since the rest is often the user's prompt."""
    return shlex.join([Path(command[0]).name, *command[1:2]])


def run_under(
    permit: Permit, command: Sequence[str], prompt: str | None, tell: Callable[[str], None]
) -> int:
    """Returns the command's status, or minus its signal. `tell` hears what the permit waits for."""
    program, pool = _program(command), permit._name  # Found now, so that a typo does not wait.
    permit._enter(tell)
    try:
        # After the wait, since asking opencode for its version takes memory too.
        if (prompt or pool) and (fix := _needs_own_server(command)):
            if prompt:
                raise PermitsError(f"opencode's server would ignore the system prompt; {fix}")
            if call("_process.limit", limit_query(pool))["limit"]:
                raise PermitsError(f"the agent would wait for ever behind this permit; {fix}")
        with system_prompt(prompt, permit.env()) as env:
            # It describes this install, and the command may run another.
            env.pop(PACKAGE_VARIABLE, None)
            return run_child(program, command, env, permit._started)
    finally:
        permit.__exit__()


def _program(command: Sequence[str]) -> str:
    program = shutil.which(command[0])  # On Windows this also finds opencode.cmd.
    if program is None and not Path(command[0]).is_file():
        raise CommandNotFoundError(f"{command[0]}: command not found")
    # Windows hands a batch file's arguments to cmd.exe, which has no quoting that is safe.
    is_batch_file = Path(program or "").suffix.lower() in (".cmd", ".bat")
    if is_batch_file and _CMD_SYNTAX & set("".join(command[1:])):
        fix = f"run the .exe that {program} starts"
        raise PermitsError(f"cmd.exe would act on these arguments; {fix}")
    return program or command[0]


def _needs_own_server(command: Sequence[str]) -> str | None:
    """What to change, if opencode would run the turn in a server that lacks our environment."""
    if not Path(command[0]).stem.startswith("opencode") or "permits" in Path(command[0]).stem:
        return None
    flags = {word.partition("=")[0] for word in command[1:]}
    if remote := flags & {"--server", "--attach"}:
        return f"leave out {remote.pop()}"
    shared = not flags & {"--standalone", "serve"} and (version_of(command[0]) or ()) >= (2,)
    return "add --standalone to the opencode command" if shared else None
