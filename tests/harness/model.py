"""A model server that follows scripts."""

import json
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

import zstandard

from .loopback import serve
from .probe import peak
from .protocols import MARK, exchange_for


class ScriptedModel:
    def __init__(self):
        self.exchanges = []
        self.pages = {}  # what GET answers, by path
        self.page_headers = {}
        self.fetched = []
        # Tests replace this to stand between each request and its script.
        self.serve = self.follow_script
        self._scripts = []
        model = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                raw = self.rfile.read(int(self.headers["Content-Length"]))
                if self.headers["Content-Encoding"] == "zstd":
                    raw = zstandard.decompress(raw, max_output_size=2**24)
                exchange = exchange_for(self.path)(self, raw.decode())
                model.exchanges.append(exchange)
                with suppress(ConnectionError):
                    model.serve(exchange)
                exchange.ended = min(exchange.ended, time.time())

            def do_GET(self):
                model.fetched.append(self.path)
                page = model.pages.get(self.path.partition("?")[0])
                self.send_response(404 if page is None else 200)
                for name, value in model.page_headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(json.dumps(page).encode())

            def log_message(self, *_):
                pass

        self._server = serve(Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def script(self, *steps):
        """Returns the prompt that makes the model take these steps and then say "done"."""
        self._scripts.append(steps)
        return f"script-{len(self._scripts) - 1}-mark"

    @property
    def starts_background_work(self):
        steps = [step for script in self._scripts for step in script if isinstance(step, list)]
        return any(arguments.get("background") for step in steps for _, arguments, *_ in step)

    def reply_to(self, exchange):
        steps = () if exchange.script is None else self._scripts[exchange.script]
        return steps[exchange.step] if exchange.step < len(steps) else "done"

    def follow_script(self, exchange):
        reply = self.reply_to(exchange)
        reply(exchange) if callable(reply) else exchange.answer(reply)

    def of(self, prompt):
        script = int(MARK.search(prompt)[1])
        return [exchange for exchange in self.exchanges if exchange.script == script]

    def results(self, prompt):
        """What the model was told of its calls, by its last request."""
        messages = self.of(prompt)[-1].body["messages"]
        return [str(message["content"]) for message in messages if message["role"] == "tool"]

    def peak(self):
        return peak((exchange.began, exchange.ended) for exchange in self.exchanges)
