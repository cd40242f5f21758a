"""What `stop` does: ask the sidecar to exit, and kill one that is stuck."""

import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from .._errors import OutOfReachError, PermitsError
from .._home import Endpoint, lock_file, read_endpoint
from .._timing import patience
from .connection import call_on
from .dial import dial, is_running, obstacle
from .launcher import Launcher, starting_process
from .search import STARTING

_WAIT = 3.0


def stop_sidecar(tell: Callable[[str], None]) -> bool:
    """Returns False if there was none. `tell` hears of a wait for one that is starting."""
    if not (is_running() or starting_process()):
        return False
    endpoint = _await_address(tell)
    if endpoint and not _stop(endpoint):
        raise _does_not_stop()
    return True


def _does_not_stop() -> PermitsError:
    return PermitsError(f"the sidecar does not stop; end the process that holds {lock_file()}")


def _await_address(tell: Callable[[str], None]) -> Endpoint | None:
    """Wait for a sidecar that is starting. None if it dies, or is killed for making no progress."""
    launcher = Launcher()
    launcher.look()
    if launcher.starting:
        tell(STARTING)
    while launcher.starting:
        time.sleep(0.1)
        launcher.look()
    if launcher.process:
        with suppress(psutil.Error):
            launcher.process.kill()
        return None
    # A sidecar whose address was deleted writes it again within this time.
    deadline = time.monotonic() + patience()
    while is_running():
        if endpoint := read_endpoint():
            return endpoint
        if time.monotonic() > deadline:
            raise _does_not_stop()
        time.sleep(0.1)
    return None


def _stop(endpoint: Endpoint) -> bool:
    try:
        with dial(endpoint) as socket:
            call_on(socket, "_sidecar.stop", wait=_WAIT)
    except PermitsError as error:
        if found := obstacle(endpoint, error):
            raise OutOfReachError(f"not stopped: {found.cause}", found.fix) from None
    return _has_gone(endpoint) or (_kill(endpoint) and _has_gone(endpoint))


def _has_gone(endpoint: Endpoint) -> bool:
    """Wait until the lock is free, or has passed to the next sidecar, which can happen at once."""
    deadline = time.monotonic() + _WAIT
    while is_running() and read_endpoint() in (endpoint, None) and not starting_process():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def _kill(endpoint: Endpoint) -> bool:
    """Kill the process only if it has the sidecar's port, since a pid can be reused."""
    with suppress(psutil.Error):
        process = psutil.Process(endpoint.pid)
        ports = (socket.laddr.port for socket in process.net_connections("tcp"))
        if any(endpoint.url.endswith(f":{port}") for port in ports):
            process.kill()
            return True
    return False
