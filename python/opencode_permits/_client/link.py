"""A process's unfinished work, told to whichever sidecar is running.

One thread renews and restates it, whatever the callers are doing. docs/recovery.md has the rules,
which plugin-js/sidecar/link.ts follows too.
"""

import json
import os
import threading
import time
from contextlib import suppress
from functools import cache
from typing import Any

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import ClientConnection

from .._errors import Code, PermitsError, PermitTimeoutError, RpcError, SidecarUnavailableError
from .._timing import patience
from .connection import dial_or_start, request, unavailable
from .heartbeat import Heartbeat
from .work import Work


class Link:
    def __init__(self) -> None:
        # The lock is held while sending too. Otherwise a release could overtake the restatement
        # of the same work, which would then be counted with nobody left to release it.
        self._lock = threading.RLock()
        self._works: dict[str, Work] = {}
        self._socket: ClientConnection | None = None
        self._heartbeat = Heartbeat()
        self._running = False
        self._last_ticket = 0.0

    def next_ticket(self) -> float:
        """The time in milliseconds, but later than the last ticket even if the clock went back."""
        with self._lock:
            self._last_ticket = max(time.time() * 1000, self._last_ticket + 0.001)
            return self._last_ticket

    def begin(self, work: Work) -> None:
        with self._lock:
            self._works[work.id] = work
            self._ask(work)
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, name="opencode-permits", daemon=True).start()

    def end(self, work: Work) -> None:
        with self._lock:
            if self._works.pop(work.id, None):
                self._send("lease.release", {"id": work.id})

    def started(self, work: Work, pid: int) -> None:
        with self._lock:
            work.params["pid"] = pid
            self._send("_process.started", {"id": work.id, "pid": pid})

    def ask_place(self, work: Work) -> None:
        with self._lock:
            self._send("_process.place", {"id": work.id}, f"place {work.id}")

    def _ask(self, work: Work) -> None:
        self._send("_process.acquire", work.acquire_params(), f"acquire {work.id}")

    def _send(self, method: str, params: object, topic: str | None = None) -> None:
        """`topic` is the JSON-RPC id, from which `_hear` knows what an answer is about."""
        if self._socket:
            # The link's thread sees the close too, and restates everything to the next sidecar.
            with suppress(ConnectionClosed):
                self._socket.send(request(method, params, topic))

    def _run(self) -> None:
        while True:
            with self._lock:
                self._socket = None
                if not self._works:
                    self._running = False
                    return
            try:
                with dial_or_start() as socket, suppress(ConnectionClosed):
                    self._restate(socket)
                    self._converse(socket)
            except SidecarUnavailableError as error:
                self._fail_waiters(error)

    def _restate(self, socket: ClientConnection) -> None:
        with self._lock:
            self._socket, self._heartbeat = socket, Heartbeat()
            # Holders go first, or a waiter could be granted a permit that is in use.
            for work in sorted(self._works.values(), key=lambda work: not work.held):
                self._ask(work)

    def _converse(self, socket: ClientConnection) -> None:
        """Renew and listen until no work is left."""
        heartbeat = self._heartbeat
        while True:
            with self._lock:
                if not self._works:
                    self._socket = None
                    return
                period = min(1.0, *(work.ttl / 3 for work in self._works.values()))
                if heartbeat.due_in(period) == 0 and heartbeat.tick(period):
                    self._send("lease.renew", {"ids": list(self._works)}, "heartbeat")
            if heartbeat.silence > patience():
                # The connection stays open: on waking, the sidecar would end its leases otherwise.
                self._fail_waiters(unavailable("it does not answer"))
            with suppress(TimeoutError):
                message = json.loads(socket.recv(heartbeat.due_in(period)))
                heartbeat.silence = 0.0
                with self._lock:
                    self._hear(message)

    def _hear(self, message: dict[str, Any]) -> None:
        if message.get("method") == "_lease.revoked":
            if revoked := self._works.get(message["params"]["id"]):
                self._fail(revoked, RpcError(Code.REVOKED, "the permit was revoked"))
            return
        topic, _, id = str(message.get("id")).partition(" ")
        result, work = message.get("result"), self._works.get(id)
        if topic == "heartbeat":
            self._heartbeat.awaits_answer = False
            self._restate_lost(result["lost"] if result else [])
        elif work is None:
            return  # It ended while this answer was on its way.
        elif result is None:
            if topic != "place":
                self._refused(work, message["error"]["code"], message["error"]["message"])
        elif topic == "acquire" and not work.held:
            # If this process was frozen, the grant may have lapsed or been revoked while it lay
            # unread. A round trip is cheap beside the process that is about to start.
            self._send("lease.renew", {"ids": [id]}, f"confirm {id}")
        elif topic == "confirm" and result["lost"]:
            self._ask(work)
        elif topic == "confirm":
            work.admit()
        elif topic == "place":
            work.place = result["text"]

    def _restate_lost(self, ids: list[str]) -> None:
        # A waiter is left alone, because the answer that says what became of it is on its way.
        for work in map(self._works.get, ids):
            if work and work.held:
                self._ask(work)

    def _refused(self, work: Work, code: int, text: str) -> None:
        if code == Code.TIMED_OUT:
            self._fail(work, PermitTimeoutError(text))
        elif code != Code.STOPPING:  # A sidecar that stops closes, and the next one is asked.
            self._fail(work, RpcError(code, text))

    def _fail(self, work: Work, error: PermitsError) -> None:
        self.end(work)
        work.fail(error)

    def _fail_waiters(self, error: PermitsError) -> None:
        with self._lock:
            for work in [work for work in self._works.values() if not work.held]:
                self._fail(work, error)


_creating = threading.Lock()


def shared_link() -> Link:
    with _creating:
        return _link_of(os.getpid())


@cache
def _link_of(_pid: int) -> Link:
    """Each pid has its own, since a forked child inherits its parent's link but not its thread."""
    return Link()
