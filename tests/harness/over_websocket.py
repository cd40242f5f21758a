"""The scripted model behind OpenAI's WebSocket transport, which is v2's default for OpenAI."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from .protocols import ResponsesExchange


class FrameExchange(ResponsesExchange):
    def send(self, data, event=None):
        self.handler.socket.send(json.dumps(data))

    def reply(self, status, body, headers=()):
        self.ended = time.time()
        self.event("error", status=status, error=body["error"], headers=dict(headers))


@contextmanager
def over_websocket(model):
    """Yields the base URL."""

    def converse(socket):
        handler, history = SimpleNamespace(path="websocket", headers={}, socket=socket), []
        with suppress(ConnectionClosed):
            for frame in map(json.loads, socket):
                # A continuation sends only what is new.
                earlier = (
                    [*history, {"role": "assistant"}] if "previous_response_id" in frame else []
                )
                history = frame["input"] = earlier + frame["input"]
                model.exchanges.append(FrameExchange(handler, json.dumps(frame)))
                model.serve(model.exchanges[-1])

    with serve(converse, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.socket.getsockname()[1]}/v1"
