"""Prompt caches as providers describe them: an exact prefix of tools, system, then messages."""

import json
import os
import threading
import time

NOTES = "".join(
    f"Module {n} keeps the records of its own part of the system.\n" for n in range(340)
)


def blocks(body):
    """A request's content in the order in which a cache reads it."""
    system = body.get("system") or [body.get("instructions", "")]
    turns = body.get("messages") or body["input"]
    parts = [
        {"role": turn.get("role"), **part}
        for turn in turns
        for part in (turn["content"] if isinstance(turn.get("content"), list) else [turn])
    ]
    return [*body.get("tools", []), *system, *parts]


def shared_share(earlier, later):
    """The share of the later request's bytes that repeat the start of the earlier one."""
    texts = [json.dumps(blocks(exchange.body)) for exchange in (earlier, later)]
    return len(os.path.commonprefix(texts)) / len(texts[1])  # noqa: RUF071


class AnthropicCache:
    """Simulates Anthropic's documented rules.

    An entry is written at each `cache_control` mark, and can be read once that response has
    begun. A request looks for one at each of its marks and the 20 blocks before it.
    """

    def __init__(self, model, prefill_seconds):
        self._entries = set()
        self._lock = threading.Lock()
        self._model, self._prefill_seconds = model, prefill_seconds
        model.serve = self._serve

    def _serve(self, exchange):
        parts = [part for part in blocks(exchange.body) if isinstance(part, dict)]
        marks = [index + 1 for index, part in enumerate(parts) if "cache_control" in part]
        texts = [json.dumps(part | {"cache_control": None}, sort_keys=True) for part in parts]
        prefixes = [exchange.body["model"] + "".join(texts[:end]) for end in range(len(parts) + 1)]
        reach = {end for mark in marks for end in range(max(mark - 20, 1), mark + 1)}
        with self._lock:
            read = max(
                (len(prefixes[end]) for end in reach if prefixes[end] in self._entries), default=0
            )
        time.sleep(self._prefill_seconds)
        with self._lock:
            self._entries.update(
                prefixes[mark] for mark in marks if len(prefixes[mark]) >= 4 * 1024
            )
        uncached = len(prefixes[-1]) - read
        exchange.usage = {"cache_read_input_tokens": read // 4, "input_tokens": uncached // 4}
        self._model.follow_script(exchange)
