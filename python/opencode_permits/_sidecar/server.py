"""The WebSocket server: who may connect, and each connection from open to close."""

import asyncio
import hmac
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from websockets.asyncio.server import Server, ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from .._precache.bases import Bases
from . import limits
from .desk import Desk
from .jsonrpc import Dispatcher
from .methods import Context
from .model_requests import ModelRequests
from .peer import Peer


class Listener:
    def __init__(self, desk: Desk, token: str, stop: Callable[[str], None]) -> None:
        self.last_heard = desk.clock.now()
        self._desk = desk
        self._authorization = f"Bearer {token}".encode()
        self._stop = stop
        self._models = ModelRequests(desk)
        self._bases = Bases()
        self._connections: dict[Dispatcher, Context] = {}

    async def listen(self) -> Server:
        return await serve(
            self._converse,
            "127.0.0.1",
            0,
            process_request=self._admit,
            # Leases have a TTL. A keepalive would be a second one, which a sleep could trip.
            ping_interval=None,
            compression=None,
            max_size=limits.FRAME_BYTES,
            max_queue=4,
            # `send` never waits for a slow reader: `_converse` cuts it off instead.
            write_limit=4 * limits.UNREAD_BYTES,
            close_timeout=0.5,
            backlog=limits.CONNECTIONS,
        )

    @property
    def in_use(self) -> bool:
        """An idle shim does not count: it starts another sidecar when it next needs one."""
        others = any(context.attached is None for context in self._connections.values())
        return others or bool(self._desk.permits)

    async def answer_everyone(self) -> None:
        """Before closing: cancelled handlers answer that the sidecar is stopping."""
        tasks = [task for dispatcher in self._connections for task in dispatcher.tasks]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _admit(self, connection: ServerConnection, request: Request) -> Response | None:
        if "Origin" in request.headers:
            return connection.respond(HTTPStatus.FORBIDDEN, "Browsers may not connect.\n")
        given = "".join(request.headers.get_all("Authorization")).encode(errors="replace")
        if not hmac.compare_digest(given, self._authorization):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "Send the token in sidecar.json.\n")
        if len(self._connections) >= limits.CONNECTIONS:
            full = f"The sidecar takes {limits.CONNECTIONS} connections.\n"
            return connection.respond(HTTPStatus.SERVICE_UNAVAILABLE, full)
        return None

    async def _converse(self, socket: ServerConnection) -> None:
        transport = socket.transport

        async def send(frame: bytes) -> None:
            if transport.get_write_buffer_size() > limits.UNREAD_BYTES:
                transport.abort()
            if not transport.is_closing():
                with suppress(ConnectionClosed):
                    await socket.send(frame, text=True)

        peer = Peer(self._desk, lambda *args: dispatcher.notify(*args), transport.abort)
        context = Context(peer, self._desk, self._models, self._bases, self._stop)
        dispatcher: Dispatcher = Dispatcher(context, send)
        self._connections[dispatcher] = context
        try:
            with suppress(ConnectionClosed):
                while True:
                    await dispatcher.receive(await socket.recv(decode=False))
                    self.last_heard = self._desk.clock.now()
        finally:
            del self._connections[dispatcher]
            context.close()
