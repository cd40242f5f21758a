"""What this process has asked for under one id: first a waiter, then the holder of a lease."""

import time
import uuid
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from .._errors import PermitsError


@dataclass(eq=False)
class Work:
    """It keeps all that a new sidecar would need to hear, since a sidecar stores no leases."""

    ticket: float
    ttl: float
    # If the caller gave the TTL, it holds on a shared server too, instead of the config's.
    ttl_is_given: bool
    deadline: float | None
    # Left out of `repr`, as the query is, since both may hold a shared server's password.
    params: dict[str, object] = field(repr=False)
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    granted: Future[None] = field(default_factory=Future)
    held: bool = False
    # What to ask the sidecar first, while the limit or the scope is not known.
    limit_query: dict[str, object] | None = field(default=None, repr=False)
    # Where the limit comes from.
    why: str = "as given"
    # Where it stands in line, in the sidecar's words.
    place: str | None = None
    # What the sidecar said with its grant, for the caller to be shown.
    warning: str | None = None

    def set_limit(self, limit: int, why: str) -> None:
        self.params["limit"], self.why, self.limit_query = limit, why, None

    def configure(self, answer: dict[str, Any]) -> None:
        """With the sidecar's answer to `limit_query`. A limit that the caller gave stays."""
        if "shared" in answer:
            self.params["shared"] = answer["shared"] | ({"ttlMs": 0} if self.ttl_is_given else {})
        if "limit" in self.params:
            self.limit_query = None
        elif answer["limit"] is None:
            self.set_limit(1, "the default")
        else:
            self.set_limit(answer["limit"], answer["why"])

    def acquire_params(self) -> dict[str, object]:
        # To the sidecar a timeout of 0 means none, so a deadline that has passed is sent as 1 ms.
        left = 0 if self.deadline is None else max((self.deadline - time.monotonic()) * 1000, 1)
        timing = {"ttlMs": round(self.ttl * 1000), "timeoutMs": round(left), "ticket": self.ticket}
        return {**self.params, **timing, "id": self.id, "held": self.held}

    def admit(self) -> None:
        self.held = True
        with suppress(InvalidStateError):  # The caller has stopped waiting.
            self.granted.set_result(None)

    def fail(self, error: PermitsError) -> None:
        with suppress(InvalidStateError):  # The caller is running, or has stopped waiting.
            self.granted.set_exception(error)
