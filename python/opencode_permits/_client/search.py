"""Dials until a sidecar answers, starting one if need be. This alone decides on an outage."""

import time
from collections.abc import Callable

from websockets.sync.client import ClientConnection

from .._errors import OutOfReachError, PermitsError, PermitTimeoutError, SidecarUnavailableError
from .._home import Endpoint, log_file, read_endpoint
from .._timing import patience
from .dial import HANDSHAKE, dial, is_current, obstacle
from .launcher import Launcher

STARTING = "waiting for the sidecar to start"

_NOTICE_AFTER = 2.0
_SHORTEST_PAUSE = 0.03
# Hundreds of clients that dialled more often would take the CPU from the sidecar that is starting.
# This is still well within the recovery pause, in which they must come back.
_LONGEST_PAUSE = 0.5


class Search:
    def __init__(self) -> None:
        self._launcher = Launcher()
        self._waited = 0.0
        self._saw_a_start = False
        self._failed: Endpoint | None = None
        self._error: SidecarUnavailableError | None = None

    @property
    def awaits_start(self) -> bool:
        """Whether a start has taken long enough for a person to be told."""
        return self._launcher.starting and self._waited > _NOTICE_AFTER and not self._found_fault

    def connect(self, tell: Callable[[str], None] | None = None) -> ClientConnection:
        launcher, pause = self._launcher, _SHORTEST_PAUSE
        while True:
            began = time.monotonic()
            # Look before reading the address: a start that has just finished has then written it.
            was_starting = launcher.starting
            launcher.look()
            endpoint = read_endpoint()
            self._saw_a_start |= launcher.starting
            try:
                return dial(endpoint)
            except SidecarUnavailableError as error:
                if endpoint and endpoint != self._failed:
                    self._waited = 0  # A new sidecar has its own time to answer.
                self._failed, self._error = endpoint, error
            # One look can miss a start, if it reads the note while that is being rewritten.
            if self._waited > patience() and not (launcher.starting or was_starting):
                raise self._unavailable(f"for {patience():g} s")
            if not isinstance(self._error, OutOfReachError):
                launcher.launch()
            if tell and self.awaits_start:
                tell(STARTING)
                tell = None
            pause = min(2 * pause, _LONGEST_PAUSE)
            time.sleep(_SHORTEST_PAUSE if launcher.is_starter else pause)
            # If this took longer than an attempt can, we were frozen, and that does not count.
            self._waited += min(time.monotonic() - began, HANDSHAKE + _LONGEST_PAUSE)

    def timed_out(self) -> PermitsError:
        """The error for a caller whose own timeout passes during the search."""
        endpoint = read_endpoint()
        is_new = self._saw_a_start and endpoint != self._failed
        is_mute = endpoint is not None and not is_new and is_current(endpoint)
        if is_mute or self._found_fault:
            return self._unavailable("within the timeout")
        return PermitTimeoutError(f"timed out {STARTING}")

    @property
    def _found_fault(self) -> bool:
        return bool(self._launcher.complaint) or isinstance(self._error, OutOfReachError)

    def _unavailable(self, how_long: str) -> SidecarUnavailableError:
        if found := obstacle(self._failed, self._error):
            return OutOfReachError(f"no sidecar {how_long}: {found.cause}", found.fix)
        if (process := self._launcher.process) and not self._launcher.starting:
            return stuck(f"it did not start, and process {process.pid} makes no progress", how_long)
        if complaint := self._launcher.complaint:
            return SidecarUnavailableError(f"no sidecar {how_long}: {complaint}")
        return stuck(str(self._error or "it does not answer"), how_long)


def stuck(cause: str = "it does not answer", how_long: str = "") -> SidecarUnavailableError:
    return SidecarUnavailableError(
        f"no sidecar {how_long or f'for {patience():g} s'}: {cause}. `opencode-permits stop` ends"
        f" one that is stuck; its log is {log_file()}"
    )
