"""Commands that run and call the sidecar."""

import gc
import json
import os
import signal
import time
from contextlib import suppress

import click

from .._errors import PermitsError, RpcError, SidecarUnavailableError
from .._home import home, lock_file, locked_start_file, make_home, read_endpoint, unusable
from .output import print_json, tell


@click.command()
@click.option("--background", is_flag=True, hidden=True)
@click.option("--idle-seconds", type=float, default=600, hidden=True)
def serve(background: bool, idle_seconds: float) -> None:
    """Run the sidecar in the foreground, logging to stderr.

    You seldom need this: the plugin starts a sidecar by itself.
    """
    if os.environ.pop("_OPENCODE_PERMITS_DETACH", None):
        raise SystemExit(_detach())
    gc.disable()  # imports make no garbage, and looking for some slows the start
    from filelock import FileLock, Timeout

    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # The thread that started it blocks some.
    try:
        make_home()
        # Before the heavy imports, so that a second start loses quickly.
        with FileLock(lock_file(), mode=0o600, timeout=0.5):
            _announce_start()
            from .._sidecar import logs
            from .._sidecar.lifecycle import run_and_exit

            gc.freeze()
            gc.enable()
            # It outlives its starter, so it must not keep that one's folder in use.
            os.environ["OPENCODE_PERMITS_HOME"] = str(home())
            os.chdir(home().anchor)
            logs.configure(to_stderr=not background)
            run_and_exit(idle_seconds if background else None)
    except Timeout:
        _raise_if_out_of_reach()
        if not background:
            raise PermitsError("a sidecar is running; `opencode-permits stop` ends it") from None
    except OSError as error:
        raise unusable(error) from None


def _detach() -> int:
    """Start the sidecar in another process, and stand for it until it listens or fails.

    On Windows the shim can give a child a hidden console or let it outlive opencode, but not both.
    It gives this process the console, and opencode's exit ends only its own children.
    """
    from .._spawn import spawn_sidecar

    before = read_endpoint()
    sidecar = spawn_sidecar(stderr=None)
    while sidecar.poll() is None and read_endpoint() in (None, before):
        time.sleep(0.05)
    return sidecar.returncode or 0


def _announce_start() -> None:
    """Clients then watch this process, whoever started it."""
    with suppress(OSError):
        locked_start_file().parent.mkdir(exist_ok=True)
        locked_start_file().write_text(str(os.getpid()))


def _raise_if_out_of_reach() -> None:
    """A shim can see neither the lock nor an HTTP status, so it learns the cause from its start."""
    from .._client.dial import dial, obstacle

    endpoint = read_endpoint()
    try:
        with dial(endpoint, wait=1):
            pass
    except SidecarUnavailableError as error:
        if found := obstacle(endpoint, error):
            raise found from None


@click.command()
@click.argument("method")
@click.argument("params", default="{}")
def rpc(method: str, params: str) -> None:
    """Call METHOD with PARAMS, given as JSON, and print the answer.

    A lease ends with its connection, so one taken here ends at once; use `run` to hold one.

    \b
    Examples:
      opencode-permits rpc rpc.discover
      opencode-permits rpc pool.limit '{"name": "builds", "limit": 2}'
    """
    from .._client.connection import call_on
    from .._client.search import Search
    from .._timing import patience

    try:
        parsed = json.loads(params)
    except json.JSONDecodeError as error:
        raise click.BadParameter(f"not JSON: {error}", param_hint="PARAMS") from None
    with Search().connect(tell) as socket:
        try:
            wait = None if method == "lease.acquire" else patience()
            print_json(call_on(socket, method, parsed, wait=wait))
        except RpcError as error:
            raise PermitsError(f"{error} (code {error.code})") from None
