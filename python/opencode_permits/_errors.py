"""The errors that cross the socket, and those that users of the package see."""

from enum import IntEnum

OTHER_BUILD = (
    "This program and the running sidecar come from different builds of opencode-permits. Update"
    " the older install, and run `opencode-permits stop`"
)


class Code(IntEnum):
    """JSON-RPC error codes beyond the specification's own."""

    WITHDRAWN = -32001
    TIMED_OUT = -32002
    DUPLICATE_ID = -32003
    TOO_MANY = -32004
    REVOKED = -32005
    STOPPING = -32006
    UNKNOWN_KEY = -32007
    # Private methods only.
    BAD_OPTIONS = -32050
    WEDGED = -32051
    WRONG_VERSION = -32052


class PermitsError(Exception):
    """Something went wrong that the user can fix. The message says how."""


class SidecarUnavailableError(PermitsError):
    """No sidecar could be reached or started."""


class FixableError(PermitsError):
    """It keeps the cause apart from the fix, for `doctor` to show."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause, fix)
        self.cause, self.fix = cause, fix

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}"


class OutOfReachError(FixableError, SidecarUnavailableError):
    """A sidecar runs and is well, so that stopping it would mend nothing."""


class PermitTimeoutError(PermitsError, TimeoutError):
    """The wait for a permit passed its timeout."""


class CommandNotFoundError(PermitsError):
    """The command that was given to `run` does not exist."""


class ServerDownError(PermitsError):
    """Nothing listens at a model server's address."""


class UnknownServerError(PermitsError):
    """A model server has none of the pages that would say what it has loaded."""


class RpcError(PermitsError):
    """An error answer: raised by the sidecar's methods, and again in its clients."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class ServerBusyError(UnknownServerError):
    """It did not answer in time, so it may still be what it was."""
