"""Commands that run, stop and call the sidecar."""

import gc
import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress

import click

from .._errors import PermitsError, RpcError, SidecarUnavailableError
from .._home import Endpoint, home, read_endpoint, sidecar_lock, start_file
from .._timing import patience
from .output import print_json, say, tell


@click.command()
@click.option("--background", is_flag=True, hidden=True)
@click.option("--idle-seconds", type=float, default=600, hidden=True)
def serve(background: bool, idle_seconds: float) -> None:
    """Run the sidecar in the foreground, logging to stderr.

    You seldom need this: the plugin starts a sidecar by itself.
    """
    for_shim = os.environ.pop("_OPENCODE_PERMITS_SHIM", None)
    # On Windows the shim can give a child a hidden console or let it outlive opencode, but not
    # both. So there this process only has the console, and starts the sidecar as a client does.
    if not (for_shim and sys.platform == "win32"):
        _serve_unless_locked(idle_seconds if background else None)
    from .._client.dial import is_current

    if (endpoint := read_endpoint()) and is_current(endpoint):
        _raise_if_out_of_reach(endpoint)
    elif for_shim:
        _search_for_shim()
    if not background:
        raise PermitsError("a sidecar is running; `opencode-permits stop` ends it")


def _serve_unless_locked(idle_exit: float | None) -> None:
    """Returns only if another sidecar has the lock."""
    if hasattr(signal, "pthread_sigmask"):
        # A client's thread blocks some signals, and a sidecar that it starts inherits that.
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # The lock comes before the heavy imports, so that losing is cheap. A client may have it for
    # a moment, hence the wait.
    with sidecar_lock(wait=0.5) as locked:
        if not locked:
            return
        start_file().write_text(str(os.getpid()))
        gc.disable()  # Imports make no garbage, and looking for some slows the start.
        from .._sidecar import logs
        from .._sidecar.lifecycle import run_and_exit

        gc.freeze()
        gc.enable()
        # It outlives its starter, so it must not keep that one's folder in use.
        os.environ["OPENCODE_PERMITS_HOME"] = str(home())
        os.chdir(home().anchor)
        logs.configure(to_stderr=idle_exit is None)
        run_and_exit(idle_exit)


def _raise_if_out_of_reach(endpoint: Endpoint) -> None:
    """A shim can see neither the lock nor an HTTP status, so it learns the cause from its start."""
    from .._client.dial import dial, obstacle

    try:
        dial(endpoint, wait=1).close()
    except SidecarUnavailableError as error:
        if found := obstacle(endpoint, error):
            raise found from None


def _search_for_shim() -> None:
    """Return once a sidecar answers, or fail with the cause of the outage.

    The shim watches only this process. Waiting uses too little CPU to pass for progress, so blank
    lines tell the shim that this process is not stuck.
    """
    from .._client.search import Search

    def show_life() -> None:
        with suppress(OSError):
            while os.write(2, b"\n"):
                time.sleep(patience() / 4)

    threading.Thread(target=show_life, daemon=True).start()
    try:
        Search().connect().close()
    except SidecarUnavailableError as error:
        # The shim says for itself how long there has been no sidecar.
        raise PermitsError(str(error).partition(": ")[2]) from None


@click.command()
def stop() -> None:
    """Stop the sidecar. An opencode with work in hand starts another, and loses nothing."""
    from .._client.stop import stop_sidecar

    say("Stopped the sidecar." if stop_sidecar(tell) else "No sidecar is running.")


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
