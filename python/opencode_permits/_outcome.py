"""How work ended. Waiters are told it, statistics count it, and limits learn from it."""

from enum import Enum
from typing import NamedTuple

from ._errors import Code, RpcError

# A provider that keeps us waiting for longer than this, at once or in sum, is having an outage.
LONGEST_WAIT = 300.0


class Usage(NamedTuple):
    """A model request's tokens, as the provider counted them. `cached` are among the `prompt`."""

    prompt: int
    cached: int
    output: int = 0


class Meaning(Enum):
    """What it means that a model request failed."""

    CAP = "too many requests at once"
    QUOTA = "too much within some time"
    WINDOW = "a plan's allowance for some hours or days is spent, until a known reset"
    OVERLOAD = "the provider is busy, which may be how it words its cap"
    OVERFLOW = "the cache that all requests share ran out"
    CRASH = "the server cannot run requests side by side, and lost them all"
    FINAL = "neither waiting nor sending fewer will help"


class Refusal(NamedTuple):
    meaning: Meaning
    wait: float | None = None
    """The seconds for which the provider asked to be left alone."""
    status: int | None = None
    """The HTTP status. None if it came mid-stream."""


class Resend(Enum):
    NO = "opencode deals with the failure as it would without us"
    NOW = "at once, to wait at the front of the queue"
    LATER = "after opencode's own backoff, even where opencode would have given up"


class Outcome(NamedTuple):
    status: Code = Code.WITHDRAWN
    message: str = "withdrawn before it was granted"
    """`status` and `message` make the error for work that was still waiting."""
    reclaimed: str | None = None
    """Why the work's permits were taken from it, if it did not give them back itself."""
    usage: Usage | None = None
    refusal: Refusal | None = None

    def error(self) -> RpcError:
        return RpcError(self.status, self.message)


RELEASED = Outcome()
DISCONNECTED = Outcome(reclaimed="connection closed")
LAPSED = Outcome(Code.WITHDRAWN, "not renewed within its TTL", reclaimed="TTL passed")
REVOKED = Outcome(Code.REVOKED, "revoked with `opencode-permits revoke`", reclaimed="revoked")
