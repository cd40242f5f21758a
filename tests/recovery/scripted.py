"""A sidecar that decides nothing: it notes what a link asks for, and the test answers."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus

from filelock import FileLock
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import ServerConnection, serve

from tests.harness.wait import until

PLAN = {"accepted": True, "models": []} | dict.fromkeys(
    ("commands", "subagents", "precache", "alignTools"), False
)


def send(socket, **message):
    with suppress(ConnectionClosed):
        socket.send(json.dumps({"jsonrpc": "2.0", **message}))


@dataclass
class Ask:
    """One `_host.begin` or `_process.acquire`."""

    name: str
    id: str
    held: bool
    ticket: float
    waited_ms: float | None
    socket: ServerConnection = field(repr=False)
    call: object = field(repr=False)

    def grant(self):
        send(self.socket, id=self.call, result={})

    def refuse(self, code, message="refused"):
        send(self.socket, id=self.call, error={"code": code, "message": message})

    def revoke(self):
        send(
            self.socket,
            method="_lease.revoked",
            params={"id": self.id, "message": "its permit was revoked"},
        )


class ScriptedSidecar:
    def __init__(self, home):
        self.asks = []
        self.released = []
        self.renewals = []
        self.connections = []
        # The ids that a renewal does not report lost. A test removes one to let it lapse.
        self.known = set()
        self.accepts = True
        # While `renews` is false, renewals get no answer and are counted in `ignored`.
        self.renews = True
        self.ignored = 0
        self._taken = 0
        self._awake = threading.Event()
        self._awake.set()
        home.mkdir()
        # With the lock taken, any real sidecar that a link starts exits again.
        self._lock = FileLock(home / "sidecar.lock")
        self._lock.acquire()
        self._server = serve(self._converse, "127.0.0.1", 0, process_request=self._admit)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        url = f"ws://127.0.0.1:{self._server.socket.getsockname()[1]}"
        endpoint = {"url": url, "token": "t", "pid": 0, "version": "0"}
        (home / "sidecar.json").write_text(json.dumps(endpoint))

    def next_ask(self):
        until(lambda: len(self.asks) > self._taken, 20, what=lambda: self.asks)
        self._taken += 1
        return self.asks[self._taken - 1]

    def further_asks(self):
        """The asks that the test has not taken, once the link has acted on all that it was sent.

        Of the next three renewals, one may be on its way already and one may confirm a grant.
        """
        enough = len(self.renewals) + 3
        until(lambda: len(self.renewals) >= enough, 20)
        return self.asks[self._taken :]

    def drop(self):
        self.known.clear()
        self.connections[-1].close()

    def stall(self):
        self._awake.clear()

    def wake(self):
        self._awake.set()

    def close(self):
        self.wake()
        self._server.shutdown()
        self._lock.release()

    def _admit(self, socket, _):
        return None if self.accepts else socket.respond(HTTPStatus.NOT_FOUND, "")

    def _converse(self, socket):
        self.connections.append(socket)
        with suppress(ConnectionClosed):
            for message in map(json.loads, socket):
                self._awake.wait()
                result = self._hear(socket, message["method"], message["params"], message.get("id"))
                if result is not None and "id" in message:
                    send(socket, id=message["id"], result=result)

    def _hear(self, socket, method, params, call):
        match method:
            case "_host.begin" | "_process.acquire":
                name = params.get("label") or params["fact"]["tool"]
                self.known.add(params["id"])
                told = params["id"], params["held"], params["ticket"], params.get("waitedMs")
                ask = Ask(name, *told, socket, call)
                self.asks.append(ask)
                return None
            case "_host.hello":
                return {"version": params["version"]}
            case "_host.attach":
                return PLAN | params["options"]["lease"]
            case "lease.renew" if not self.renews:
                self.ignored += 1
                return None
            case "lease.renew":
                self.renewals.append(params["ids"])
                return {"lost": [id for id in params["ids"] if id not in self.known]}
            case "lease.release":
                self.known.discard(params["id"])
                self.released.append(params["id"])
        return {}
