"""One connection's work. Ids mean something only here, so no client can touch another's."""

import time
from collections.abc import Callable

from .._errors import Code, RpcError
from .._model import Answer
from . import limits
from .desk import Desk
from .private import Revoked
from .work import Ending, Work

REVOKED = Ending(Code.REVOKED, "revoked with `opencode-permits revoke`")


class Peer:
    def __init__(
        self, desk: Desk, notify: Callable[[str, Answer], None], hang_up: Callable[[], None]
    ) -> None:
        self.desk = desk
        self.notify = notify
        self.hang_up = hang_up
        self.works: dict[str | int, Work] = {}
        self._revoked: set[str | int] = set()
        self._last_ticket = 0.0

    def ticket(self) -> float:
        """The time, unless the clock was set back: that must not reorder a client's requests."""
        self._last_ticket = max(self._last_ticket, time.time() * 1000)
        return self._last_ticket

    def open(self, work: Work) -> None:
        if work.id in self.works:
            raise RpcError(Code.DUPLICATE_ID, "this id is already a lease or a waiter")
        if work.id in self._revoked:
            raise RpcError(*REVOKED)
        if len(self.works) >= limits.IDS_PER_CONNECTION:
            most = limits.IDS_PER_CONNECTION
            raise RpcError(Code.TOO_MANY, f"a connection may have {most} leases and waiters")
        self.works[work.id] = work
        self.desk.open(work)

    def forget(self, work: Work) -> None:
        self.works.pop(work.id, None)
        if work.ending is REVOKED and work.admitted:
            # Its holder will find the lease lost and restate it, unless that is refused.
            self._revoked.add(work.id)
            if work.ancestors is not None:
                # Our own clients are told, so that they do not restate it to a later sidecar.
                self.notify("_lease.revoked", Revoked(id=str(work.id)))

    def release(self, id: str | int) -> bool:
        self._revoked.discard(id)
        if work := self.works.get(id):
            self.desk.end(work)
            self.desk.dispatch()
        return work is not None

    def close(self, reason: str = "connection closed") -> None:
        for work in list(self.works.values()):
            self.desk.end(work, reclaimed=reason)
