"""What this process has asked for under one id: first a waiter, then the holder of a lease."""

import time
import uuid
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from .._errors import PermitsError


@dataclass(eq=False)
class Work:
    """It keeps all that a new sidecar would need to hear, since a sidecar stores nothing."""

    ticket: float
    ttl: float
    deadline: float | None
    params: dict[str, object] = field(default_factory=dict)
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    granted: Future[None] = field(default_factory=Future)
    held: bool = False
    # What to ask the sidecar first, for as long as `params` has no limit.
    limit_query: dict[str, object] | None = None
    # Where the limit comes from.
    why: str = "as given"
    # Where it stands in line, in the sidecar's words.
    place: str | None = None
    priority: str | None = None
    # False while the sidecar is release 0.1.0, which refuses a request that has a priority.
    tells_priority: bool = True

    def set_limit(self, limit: int, why: str) -> None:
        self.params["limit"], self.why, self.limit_query = limit, why, None

    def acquire_params(self) -> dict[str, object]:
        # To the sidecar a timeout of 0 means none, so a deadline that has passed is sent as 1 ms.
        left = 0 if self.deadline is None else max((self.deadline - time.monotonic()) * 1000, 1)
        timing = {"ttlMs": round(self.ttl * 1000), "timeoutMs": round(left), "ticket": self.ticket}
        priority = {"priority": self.priority} if self.priority and self.tells_priority else {}
        return {**self.params, **timing, **priority, "id": self.id, "held": self.held}

    def admit(self) -> None:
        self.held = True
        with suppress(InvalidStateError):  # The caller has stopped waiting.
            self.granted.set_result(None)

    def fail(self, error: PermitsError) -> None:
        with suppress(InvalidStateError):  # The caller is running, or has stopped waiting.
            self.granted.set_exception(error)
