"""Commands that start, stop and call the sidecar."""

import gc
import json
import os
import time
from contextlib import suppress

import click

from .._errors import PermitsError, RpcError
from .._home import home, lock_file, read_endpoint, unusable
from .output import print_json, say


@click.command()
@click.option("--background", is_flag=True, hidden=True)
@click.option("--idle-seconds", type=float, default=600, hidden=True)
def serve(background: bool, idle_seconds: float) -> None:
    """Run the sidecar in the foreground, logging to stderr.

    You seldom need this: the plugin starts a sidecar by itself.
    """
    gc.disable()  # imports make no garbage, and looking for some slows the start
    from filelock import FileLock, Timeout

    try:
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        # Before the heavy imports, so that nine of ten starters lose quickly.
        with FileLock(lock_file(), mode=0o600, timeout=0.5):
            import asyncio

            from .._sidecar import logs
            from .._sidecar.lifecycle import run_sidecar

            gc.freeze()
            gc.enable()
            # It outlives its starter, so it must not keep that one's folder in use.
            os.environ["OPENCODE_PERMITS_HOME"] = str(home())
            os.chdir(home().anchor)
            logs.configure(to_stderr=not background)
            asyncio.run(run_sidecar(idle_seconds if background else None))
    except Timeout:
        if not background:
            raise PermitsError("a sidecar is running; `opencode-permits stop` ends it") from None
    except OSError as error:
        raise unusable(error) from None


@click.command()
def stop() -> None:
    """Stop the sidecar. An opencode with work in hand starts another, and loses nothing."""
    from .._client.connection import call_on, dial, is_running

    if not is_running():
        say("No sidecar is running.")
        return
    endpoint = read_endpoint()
    with suppress(PermitsError), dial() as socket:
        call_on(socket, "_sidecar.stop", wait=3)

    def has_gone() -> bool:
        deadline = time.monotonic() + 3
        while is_running() and read_endpoint() in (endpoint, None):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
        return True

    if not has_gone() and not (endpoint and _kill(endpoint.pid, endpoint.url) and has_gone()):
        raise PermitsError(f"the sidecar does not stop; end the process that holds {lock_file()}")
    say("Stopped the sidecar.")


def _kill(pid: int, url: str) -> bool:
    """Only a process that listens at the sidecar's address: the pid may be another's by now."""
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if any(url.endswith(f":{socket.laddr.port}") for socket in process.net_connections("tcp")):
            process.kill()
            return True
    return False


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
    from .._client.connection import call_on, dial_or_start
    from .._timing import patience

    try:
        parsed = json.loads(params)
    except json.JSONDecodeError as error:
        raise click.BadParameter(f"not JSON: {error}", param_hint="PARAMS") from None
    with dial_or_start() as socket:
        try:
            wait = None if method == "lease.acquire" else patience()
            print_json(call_on(socket, method, parsed, wait=wait))
        except RpcError as error:
            raise PermitsError(f"{error} (code {error.code})") from None
