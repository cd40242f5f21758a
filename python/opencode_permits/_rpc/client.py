"""One connection's work. Ids mean something only here, so no client can touch another's."""

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from .._errors import Code, RpcError
from .._ledger import Claims
from .._outcome import DISCONNECTED, LAPSED, RELEASED, REVOKED, Outcome
from .._scheduler import Id, Scheduler, Stage, Work
from .bounds import IDS_PER_CONNECTION
from .notifications import Peer

if TYPE_CHECKING:
    from .orphans import Process


class Client:
    def __init__(self, scheduler: Scheduler, peer: Peer) -> None:
        self.scheduler = scheduler
        self.peer = peer
        self.works: dict[Id, Work] = {}
        self.silent = False
        self._last_heard = scheduler.clock.now()
        self._revoked: set[Id] = set()
        self._processes: dict[Work, Process] = {}
        self._last_ticket = 0.0

    def heard(self) -> None:
        """Call for each message from the peer."""
        self._last_heard = self.scheduler.clock.now()
        self._set_silent(False)

    def ticket(self) -> float:
        """The time, unless the clock was set back: that must not reorder a client's work."""
        self._last_ticket = max(self._last_ticket, time.time() * 1000)
        return self._last_ticket

    def add(self, work: Work) -> None:
        if work.id in self.works:
            raise RpcError(Code.DUPLICATE_ID, "this id is already a lease or a waiter")
        if work.id in self._revoked:
            raise REVOKED.error()
        if len(self.works) >= IDS_PER_CONNECTION:
            message = f"a connection may have {IDS_PER_CONNECTION} leases and waiters"
            raise RpcError(Code.TOO_MANY, message)
        self.works[work.id] = work

    async def acquire(self, work: Work, claims: Claims) -> Stage:
        """Admit work that names its own pools, and so has only one stage."""
        self.add(work)
        with self.scheduler.admitting(work):
            return await self.scheduler.take(work, lambda: claims)

    def started(self, id: Id, pid: int) -> None:
        """The work runs this process, which stays counted if the connection closes first."""
        from .orphans import Process  # keeps psutil out of the sidecar's start

        if work := self.works.get(id):
            self._processes[work] = Process(pid)

    def renew(self, ids: Iterable[Id]) -> list[Id]:
        """Returns the ids that are neither a lease nor a waiter."""
        self.scheduler.renew(self.works[id] for id in ids if id in self.works)
        return [id for id in ids if id not in self.works]

    def release(self, id: Id, outcome: Outcome = RELEASED) -> bool:
        self._revoked.discard(id)
        if work := self.works.get(id):
            self.scheduler.end([work], outcome)
        return work is not None

    def close(self, outcome: Outcome = DISCONNECTED) -> None:
        processes = dict(self._processes)
        self.scheduler.end((w for w in self.works.values() if w not in processes), outcome)
        for work, process in processes.items():
            process.keep_counting(self.scheduler, work)

    def ended(self, work: Work, outcome: Outcome) -> None:
        del self.works[work.id]
        self._processes.pop(work, None)
        # The client seems frozen if its lease lapsed while it said nothing. Half the TTL is enough,
        # because it may have sent other messages after its last heartbeat.
        if outcome is LAPSED and self.scheduler.clock.now() - self._last_heard >= work.ttl / 2:
            self._set_silent(True)
        if outcome is REVOKED and work.admitted:
            # Its holder will find the lease lost and resend it, unless that is refused.
            self._revoked.add(work.id)
            if work.ancestors is not None:
                # Our own clients are told, so that they do not resend it to a later sidecar.
                self.peer.tell_revoked(work.id)

    def _set_silent(self, silent: bool) -> None:
        if silent != self.silent:
            self.silent = silent
            self.scheduler.refresh(self.works.values())
