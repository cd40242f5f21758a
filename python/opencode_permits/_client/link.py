"""A process's one connection. Its thread renews and restates, whatever the callers are doing."""

import json
import os
import threading
import time
import uuid
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import ClientConnection

from .._errors import Code, PermitsError, PermitTimeoutError, RpcError, SidecarUnavailableError
from .connection import PATIENCE, dial_or_start, request, unavailable


@dataclass(eq=False)
class Hold:
    """A waiter and then a lease: all that a new sidecar would need to hear of it."""

    ttl: float
    deadline: float | None
    params: dict[str, object] = field(default_factory=dict)
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    ticket: float = field(default_factory=lambda: time.time() * 1000)
    granted: Future[None] = field(default_factory=Future)
    held: bool = False
    place: str | None = None

    def acquire(self) -> str:
        left = 0 if self.deadline is None else max((self.deadline - time.monotonic()) * 1000, 1)
        timing = {"ttlMs": round(self.ttl * 1000), "timeoutMs": round(left), "ticket": self.ticket}
        params = {**self.params, **timing, "id": self.id, "held": self.held}
        return request("_process.acquire", params, f"acquire {self.id}")

    def settle(self, error: PermitsError | None) -> None:
        with suppress(InvalidStateError):  # the caller gave up first
            if error:
                self.granted.set_exception(error)
            else:
                self.held = True
                self.granted.set_result(None)


class Link:
    def __init__(self) -> None:
        # Held while sending too, so that a release cannot overtake a restatement.
        self._lock = threading.RLock()
        self._holds: dict[str, Hold] = {}
        self._socket: ClientConnection | None = None
        self._running = False

    def add(self, hold: Hold) -> None:
        with self._lock:
            self._holds[hold.id] = hold
            self._send(hold.acquire())
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, name="opencode-permits", daemon=True).start()

    def remove(self, hold: Hold) -> None:
        with self._lock:
            if self._holds.pop(hold.id, None):
                self._send(request("lease.release", {"id": hold.id}))

    def started(self, hold: Hold, pid: int) -> None:
        with self._lock:
            hold.params["pid"] = pid
            self._send(request("_process.started", {"id": hold.id, "pid": pid}))

    def ask_place(self, hold: Hold) -> None:
        with self._lock:
            self._send(request("_process.place", {"id": hold.id}, f"place {hold.id}"))

    def _send(self, frame: str) -> None:
        if self._socket:
            with suppress(ConnectionClosed):  # `_run` sees it too, and restates
                self._socket.send(frame)

    def _run(self) -> None:
        while True:
            with self._lock:
                self._socket = None
                if not self._holds:
                    self._running = False
                    return
            try:
                with dial_or_start() as socket, suppress(ConnectionClosed):
                    self._converse(socket)
            except SidecarUnavailableError as error:
                self._fail_waiters(error)

    def _converse(self, socket: ClientConnection) -> None:
        with self._lock:
            self._socket = socket
            for hold in sorted(self._holds.values(), key=lambda hold: not hold.held):
                self._send(hold.acquire())
        renewed, silent = time.monotonic(), 0.0
        while True:
            with self._lock:
                if not self._holds:
                    self._socket = None
                    return
                period = min(1.0, *(hold.ttl / 3 for hold in self._holds.values()))
                if time.monotonic() >= renewed + period:
                    # Counted in periods, so that a sleep of our own is not taken for silence.
                    renewed, silent = time.monotonic(), silent + period
                    self._send(request("lease.renew", {"ids": list(self._holds)}, "renew"))
            if silent > PATIENCE:
                self._fail_waiters(unavailable("it does not answer"))
            with suppress(TimeoutError):
                message = json.loads(socket.recv(max(renewed + period - time.monotonic(), 0)))
                silent = 0.0
                with self._lock:
                    self._hear(message)

    def _hear(self, message: dict[str, Any]) -> None:
        if message.get("method") == "_lease.revoked":
            if revoked := self._holds.get(message["params"]["id"]):
                self._refused(revoked, Code.REVOKED, "the permit was revoked")
            return
        about, _, id = str(message.get("id")).partition(" ")
        hold = self._holds.get(id)
        if "error" in message:
            if hold and about == "acquire":
                self._refused(hold, message["error"]["code"], message["error"]["message"])
            return
        lost = message["result"].get("lost", ())
        for each in self._holds.keys() & lost:
            self._send(self._holds[each].acquire())
        if hold and about == "acquire" and not hold.held:
            # If this process was stopped, the grant may have lain unread until it ran out.
            self._send(request("lease.renew", {"ids": [id]}, f"confirm {id}"))
        elif hold and about == "confirm" and not lost:
            hold.settle(None)
        elif hold and about == "place":
            hold.place = message["result"]["text"]

    def _refused(self, hold: Hold, code: int, text: str) -> None:
        # Both mean that it will be, or already has been, restated.
        if code not in (Code.STOPPING, Code.DUPLICATE_ID):
            del self._holds[hold.id]
            hold.settle(
                PermitTimeoutError(text) if code == Code.TIMED_OUT else RpcError(code, text)
            )

    def _fail_waiters(self, error: PermitsError) -> None:
        with self._lock:
            for hold in [hold for hold in self._holds.values() if not hold.held]:
                self.remove(hold)
                hold.settle(error)


_creating = threading.Lock()


def shared_link() -> Link:
    with _creating:
        return _link_of(os.getpid())


@cache
def _link_of(_pid: int) -> Link:
    """By pid, since a forked worker inherits its parent's link but not the link's thread."""
    return Link()
