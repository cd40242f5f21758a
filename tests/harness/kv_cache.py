"""Makes a scripted model behave as a server whose requests share one context window."""

import re
import threading
import time

OVERFLOW = {"code": 500, "message": "Context size has been exceeded.", "type": "server_error"}
_TOKEN = re.compile(r" ?[A-Z]?[a-z]{1,8}|[A-Z]{1,2}|\d|\s+|[^\w\s]{1,2}|.")


def count_tokens(body):
    """A stand-in for a tokenizer: like a real one, it finds digits and base64 dense."""

    def strings(value):
        if isinstance(value, dict):
            value = [*value, *value.values()]
        return (
            [s for item in value for s in strings(item)]
            if isinstance(value, list)
            else [str(value)]
        )

    return sum(
        len(_TOKEN.findall(text)) for text in strings([body["messages"], body.get("tools", [])])
    )


class SharedCache:
    """As in llama.cpp, an overflow ends every active request, by status or mid-stream."""

    def __init__(self, model, size, seconds, answer_tokens=lambda exchange: 50):
        self.size, self.seconds, self.answer_tokens = size, seconds, answer_tokens
        self.refusals = 0
        self._active = {}
        self._lock = threading.Lock()
        self._model = model
        model.serve = self._serve

    def _serve(self, exchange):
        prompt, answer = count_tokens(exchange.body), self.answer_tokens(exchange)
        exchange.usage = {"prompt_tokens": prompt, "completion_tokens": answer}
        with self._lock:
            self._active[exchange] = 0
        try:
            for tenth in range(11):
                if not self._grow(exchange, prompt + answer * tenth // 10):
                    return self._refuse(exchange)
                if tenth:
                    exchange.delta({"role": "assistant", "content": ""})
                time.sleep(self.seconds / 11)
        finally:
            with self._lock:
                self._active.pop(exchange, None)
        return self._model.follow_script(exchange)

    def _grow(self, exchange, tokens):
        with self._lock:
            if exchange in self._active:
                self._active[exchange] = tokens
            if sum(self._active.values()) > self.size:
                self.refusals += len(self._active)
                self._active.clear()
            return exchange in self._active

    @staticmethod
    def _refuse(exchange):
        if exchange.status is None:
            exchange.refuse(500, OVERFLOW)
        else:
            exchange.send({"error": OVERFLOW})


def six_growing_subagents(host, model, window=24_000, seconds=1.0):
    """The prompt of a turn, its children's, and the cache. One answer outgrows any reserve."""
    children = [
        model.script([host.shell("seq 100000 100200")], [host.shell(f"seq {n}00000 {n}00300")])
        for n in range(1, 7)
    ]

    def answer_tokens(exchange):
        return window // 2 if exchange in model.of(children[0]) and exchange.step == 2 else 50

    cache = SharedCache(model, window, seconds, answer_tokens)
    return model.script([host.subagent(child) for child in children]), children, cache
