"""How work ended. Waiters are told it, statistics count it, and limits learn from it."""

from typing import NamedTuple

from ._errors import Code, RpcError


class Usage(NamedTuple):
    """A model request's prompt in tokens, and how many of those the provider had cached."""

    prompt: int
    cached: int


class Outcome(NamedTuple):
    status: Code = Code.WITHDRAWN
    message: str = "withdrawn before it was granted"
    """`status` and `message` make the error for work that was still waiting."""
    reclaimed: str | None = None
    """Why the work's permits were taken from it, if it did not give them back itself."""
    usage: Usage | None = None

    def error(self) -> RpcError:
        return RpcError(self.status, self.message)


RELEASED = Outcome()
DISCONNECTED = Outcome(reclaimed="connection closed")
LAPSED = Outcome(Code.WITHDRAWN, "not renewed within its TTL", reclaimed="TTL passed")
REVOKED = Outcome(Code.REVOKED, "revoked with `opencode-permits revoke`", reclaimed="revoked")
