"""The WebSocket server: who may connect, and each connection from open to close."""

import asyncio
import hmac
from contextlib import suppress
from http import HTTPStatus

from websockets.asyncio.server import Server as WebSocketServer
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from . import bounds
from .connection import Connection, Services
from .jsonrpc import Responder


class Server:
    def __init__(self, services: Services, token: str) -> None:
        self._services = services
        self._clock = services.scheduler.clock
        self.last_heard = self._clock.now()
        self._authorization = f"Bearer {token}".encode()
        self._connections: dict[Responder, Connection] = {}

    async def listen(self) -> WebSocketServer:
        return await serve(
            self._converse,
            "127.0.0.1",
            0,
            process_request=self._admit,
            # Leases have a TTL. A keepalive would be a second one, which a sleep could trip.
            ping_interval=None,
            compression=None,
            max_size=bounds.FRAME_BYTES,
            max_queue=4,
            # `send` never waits for a slow reader: `_converse` cuts it off instead.
            write_limit=4 * bounds.UNREAD_BYTES,
            close_timeout=0.5,
            backlog=bounds.CONNECTIONS,
        )

    @property
    def in_use(self) -> bool:
        """An idle shim does not count: it starts another sidecar when it next needs one.

        A leftover does, since nobody else would guard it.
        """
        others = any(not connection.is_shim for connection in self._connections.values())
        services = self._services
        return others or services.scheduler.busy or bool(services.machine.leftovers.by_pid())

    async def answer_everyone(self) -> None:
        """Before closing: cancelled handlers answer that the sidecar is stopping."""
        tasks = [task for responder in self._connections for task in responder.tasks]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _admit(self, socket: ServerConnection, request: Request) -> Response | None:
        if "Origin" in request.headers:
            return socket.respond(HTTPStatus.FORBIDDEN, "Browsers may not connect.\n")
        given = "".join(request.headers.get_all("Authorization")).encode(errors="replace")
        if not hmac.compare_digest(given, self._authorization):
            return socket.respond(HTTPStatus.UNAUTHORIZED, "Send the token in sidecar.json.\n")
        if len(self._connections) >= bounds.CONNECTIONS:
            full = f"The sidecar takes {bounds.CONNECTIONS} connections.\n"
            return socket.respond(HTTPStatus.SERVICE_UNAVAILABLE, full)
        return None

    async def _converse(self, socket: ServerConnection) -> None:
        transport = socket.transport

        async def send(frame: bytes) -> None:
            if transport.get_write_buffer_size() > bounds.UNREAD_BYTES:
                transport.abort()
            if not transport.is_closing():
                with suppress(ConnectionClosed):
                    await socket.send(frame, text=True)

        connection = Connection(self._services, lambda *a: responder.notify(*a), transport.abort)
        responder: Responder = Responder(connection, send)
        self._connections[responder] = connection
        try:
            with suppress(ConnectionClosed):
                while True:
                    await responder.receive(await socket.recv(decode=False))
                    self.last_heard = self._clock.now()
        finally:
            del self._connections[responder]
            connection.close()
