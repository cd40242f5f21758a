"""`stop`: ask the sidecar to exit, and kill one that is stuck."""

import time
from contextlib import suppress

import click

from .._errors import OutOfReachError, PermitsError
from .._home import Endpoint, lock_file, read_endpoint
from .._timing import patience
from .output import say, tell

_WAIT = 3.0


@click.command()
def stop() -> None:
    """Stop the sidecar. An opencode with work in hand starts another, and loses nothing."""
    from .._client.dial import is_running

    if not is_running():
        say("No sidecar is running.")
        return
    endpoint = _await_address()
    if endpoint and not _stop(endpoint):
        raise _does_not_stop()
    say("Stopped the sidecar.")


def _does_not_stop() -> PermitsError:
    return PermitsError(f"the sidecar does not stop; end the process that holds {lock_file()}")


def _await_address() -> Endpoint | None:
    """Wait for a sidecar that is starting. None if it dies, or is killed for making no progress."""
    import psutil

    from .._client import starts
    from .._client.dial import is_running

    effort, moved_at = None, time.monotonic()
    if starts.latest().locked:
        tell("waiting for the sidecar to start")
    while is_running():
        start = starts.latest()
        if not start.locked and (endpoint := read_endpoint()):
            return endpoint
        pid = start.pid if start.locked else None
        if pid and (latest := starts.effort(pid)) != effort:
            effort, moved_at = latest, time.monotonic()
        elif time.monotonic() - moved_at > patience():
            if not pid:
                raise _does_not_stop()
            with suppress(psutil.Error):
                psutil.Process(pid).kill()
            break
        time.sleep(0.1)
    return None


def _stop(endpoint: Endpoint) -> bool:
    from .._client.connection import call_on
    from .._client.dial import dial, obstacle

    try:
        with dial(endpoint) as socket:
            call_on(socket, "_sidecar.stop", wait=_WAIT)
    except PermitsError as error:
        if found := obstacle(endpoint, error):
            raise OutOfReachError(f"not stopped: {found.cause}", found.fix) from None
    return _has_gone(endpoint) or (_kill(endpoint) and _has_gone(endpoint))


def _has_gone(endpoint: Endpoint) -> bool:
    """The next sidecar may take the lock at once, and be slow to give an address."""
    from .._client import starts
    from .._client.dial import is_running

    deadline = time.monotonic() + _WAIT
    while is_running() and read_endpoint() in (endpoint, None):
        if starts.latest().locked:
            break
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def _kill(endpoint: Endpoint) -> bool:
    """Only a process that listens at the sidecar's address: the pid may be another's by now."""
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(endpoint.pid)
        ports = (socket.laddr.port for socket in process.net_connections("tcp"))
        if any(endpoint.url.endswith(f":{port}") for port in ports):
            process.kill()
            return True
    return False
