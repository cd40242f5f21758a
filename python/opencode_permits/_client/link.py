"""A process's unfinished work, told to whichever sidecar is running.

One thread renews and resends it, whatever the callers are doing. docs/api.md has the rules,
which plugin-js/sidecar/link.ts follows too.
"""

import json
import os
import signal
import threading
import time
from contextlib import suppress
from typing import Any

from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.sync.client import ClientConnection

from .._errors import OTHER_BUILD, Code, PermitsError, PermitTimeoutError, RpcError
from .._home import read_endpoint
from .._timing import patience
from .._version import VERSION
from .connection import request
from .search import STARTING, Search, stuck
from .work import Work

_LONGEST_PERIOD = 1.0
_INVALID_PARAMS = -32602


class Link:
    def __init__(self) -> None:
        self._start_afresh()
        if hasattr(os, "register_at_fork"):
            # A forked child inherits its parent's link, but neither its thread nor its work.
            os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        # The lock is held while sending too. Otherwise a release could overtake the resending
        # of the same work, which would then be counted with nobody left to release it.
        self._lock = threading.RLock()
        self._works: dict[str, Work] = {}
        self._socket: ClientConnection | None = None
        self._search: Search | None = None
        # Seconds since the sidecar last spoke. It grows by one period at each tick and is not
        # read from a clock, so that time in which this process was frozen is not counted.
        self._silence = 0.0
        self._awaits_heartbeat = False
        # Kept, and not worked out for each message, so that a hand-off does not scan the work.
        self._period = _LONGEST_PERIOD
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
            self._period = min(self._period, work.ttl / 3)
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

    def waits_for(self, work: Work) -> str | None:
        """For a person to read. None if there is nothing to say yet."""
        if search := self._search:
            return STARTING if search.awaits_start else None
        return (
            work.place
            and f"waiting, {work.place}. The limit is {work.params['limit']}: {work.why}."
        )

    def timed_out(self, work: Work) -> PermitsError:
        """The error for work whose timeout has passed with no word from a sidecar."""
        if search := self._search:
            return search.timed_out()
        if self._silence > 1.5 * _LONGEST_PERIOD:
            return stuck(how_long="within the timeout")
        awaited = "read the config" if work.limit_query else "answer"
        return PermitTimeoutError(f"timed out waiting for the sidecar to {awaited}")

    def _ask(self, work: Work) -> None:
        if work.limit_query:
            self._send("_process.limit", work.limit_query, f"limit {work.id}")
        else:
            self._send("_process.acquire", work.acquire_params(), f"acquire {work.id}")

    def _send(self, method: str, params: object, topic: str | None = None) -> None:
        """`topic` is the JSON-RPC id, from which `_hear` knows what an answer is about."""
        if self._socket:
            # The link's thread sees the close too, and resends everything to the next sidecar.
            with suppress(ConnectionClosed):
                self._socket.send(request(method, params, topic))

    def _run(self) -> None:
        if hasattr(signal, "pthread_sigmask"):
            # These are for the caller's threads. `run` could not learn who had sent one otherwise.
            signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGQUIT))
        while True:
            with self._lock:
                self._socket = self._search = None
                if not self._works:
                    self._running = False
                    return
                search = self._search = Search()
            try:
                with search.connect() as socket:
                    self._resend(socket)
                    self._converse(socket)
            except ConnectionClosed as closed:
                # The next sidecar would only hang up on the same request.
                if closed.rcvd and closed.rcvd.code == CloseCode.MESSAGE_TOO_BIG:
                    self._fail_waiters(PermitsError("a request was too long for the sidecar"))
            except PermitsError as error:
                self._fail_waiters(error)
            except Exception as error:  # If this thread died, its waiters would wait for ever.
                self._fail_waiters(PermitsError(f"cannot talk to the sidecar: {error!r}"))
                time.sleep(_LONGEST_PERIOD)

    def _resend(self, socket: ClientConnection) -> None:
        with self._lock:
            self._socket, self._search = socket, None
            self._silence, self._awaits_heartbeat = 0.0, False
            # Holders go first, or a waiter could be granted a permit that is in use.
            for work in sorted(self._works.values(), key=lambda work: not work.held):
                work.place = None
                self._ask(work)

    def _converse(self, socket: ClientConnection) -> None:
        """Renew and listen until no work is left."""
        ticked_at = time.monotonic()
        while True:
            with self._lock:
                if not self._works:
                    self._socket = None
                    return
                period = self._period
                if time.monotonic() >= ticked_at + period:
                    ticked_at = time.monotonic()
                    self._tick()
            if self._silence > patience():
                # The connection stays open: on waking, the sidecar would end its leases otherwise.
                self._fail_waiters(stuck())
            with suppress(TimeoutError):
                message = json.loads(socket.recv(max(ticked_at + period - time.monotonic(), 0)))
                self._silence = 0.0
                with self._lock:
                    self._hear(message)

    def _tick(self) -> None:
        self._silence += self._period
        if not self._awaits_heartbeat:
            self._awaits_heartbeat = True
            self._send("lease.renew", {"ids": list(self._works)}, "heartbeat")
            ttl = min(work.ttl for work in self._works.values())
            self._period = min(_LONGEST_PERIOD, ttl / 3)

    def _hear(self, message: dict[str, Any]) -> None:
        if message.get("method") == "_lease.revoked":
            if revoked := self._works.get(message["params"]["id"]):
                self._fail(revoked, RpcError(Code.REVOKED, "the permit was revoked"))
            return
        if message.get("id") is None and "error" in message:
            # The sidecar could not read a request, so it cannot say whose that was.
            self._fail_waiters(RpcError(message["error"]["code"], message["error"]["message"]))
            return
        topic, _, id = str(message.get("id")).partition(" ")
        result, work = message.get("result"), self._works.get(id)
        if topic == "heartbeat":
            self._awaits_heartbeat = False
            self._resend_lost(result["lost"] if result else [])
        elif work is None:
            return  # It ended while this answer was on its way.
        elif result is None:
            if topic != "place":
                self._refused(work, message["error"]["code"], message["error"]["message"])
        elif topic == "limit":
            work.configure(result)
            self._ask(work)
        elif topic == "acquire" and not work.held:
            work.warning = result.get("warning")
            # If this process was frozen, the grant may have lapsed or been revoked while it lay
            # unread. A round trip is cheap beside the process that is about to start.
            self._send("lease.renew", {"ids": [id]}, f"confirm {id}")
        elif topic == "confirm" and result["lost"]:
            self._ask(work)
        elif topic == "confirm":
            work.admit()
        elif topic == "place":
            work.place = result["text"]

    def _resend_lost(self, ids: list[str]) -> None:
        # A waiter is left alone, because the answer that says what became of it is on its way.
        for work in map(self._works.get, ids):
            if work and work.held:
                self._ask(work)

    def _refused(self, work: Work, code: int, text: str) -> None:
        if code == Code.TIMED_OUT:
            self._fail(work, PermitTimeoutError(text))
        elif code == _INVALID_PARAMS and OTHER_BUILD not in text and _is_other_version():
            self._fail(work, RpcError(code, f"{text}. {OTHER_BUILD}"))
        elif code != Code.STOPPING:  # A sidecar that stops closes, and the next one is asked.
            self._fail(work, RpcError(code, text))

    def _fail(self, work: Work, error: PermitsError) -> None:
        self.end(work)
        work.fail(error)

    def _fail_waiters(self, error: PermitsError) -> None:
        with self._lock:
            for work in [work for work in self._works.values() if not work.held]:
                self._fail(work, error)


def _is_other_version() -> bool:
    endpoint = read_endpoint()
    return endpoint is not None and endpoint.version != VERSION


link = Link()
