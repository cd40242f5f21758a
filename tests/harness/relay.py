"""Puts a real model server behind the scripted model, since no model that we can run calls tools.

The server reads each prompt, and has its own queue, cache and pages. Its timing and its counts are
passed on, and the script says what the answer is.
"""

import json
import random
import select
from contextlib import closing
from http.client import HTTPConnection

_WORDS = ["cat", "dog", "house", "tree", "river", "stone", "bird", "road"]


def filler(tokens, seed):
    return " ".join(random.Random(seed).choices(_WORDS, k=tokens))


class Relay:
    def __init__(self, model, server):
        self.timeouts = 0
        self._model, self._port = model, server.port
        model.serve, model.pages = self._serve, self

    def get(self, path):
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=10)) as connection:
            connection.request("GET", path)
            reply = connection.getresponse()
            return json.load(reply) if reply.status == 200 else None

    def read_against_once(self, prompts):
        """The tokens that the server read for these conversations, over their final sizes."""
        usages = [[exchange.usage for exchange in self._model.of(prompt)] for prompt in prompts]
        read = sum(
            usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
            for conversation in usages
            for usage in conversation
        )
        return read / sum(conversation[-1]["prompt_tokens"] for conversation in usages)

    def _serve(self, exchange):
        body = exchange.body | {"max_tokens": 4, "stream_options": {"include_usage": True}}
        # The tools' definitions are left out, since they would be most of every prompt.
        for name in ("max_completion_tokens", "tools", "tool_choice"):
            body.pop(name, None)
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=600)) as connection:
            connection.request("POST", exchange.path, json.dumps(body))
            client = exchange.handler.connection
            if client in select.select([client, connection.sock], [], [])[0]:
                self.timeouts += 1  # opencode has hung up, and so do we
                return
            reply = connection.getresponse()
            if reply.status != 200:
                exchange.reply(reply.status, json.load(reply))
                return
            for line in reply:
                if line.startswith(b"data: {"):
                    exchange.delta({"role": "assistant", "content": ""})
                    exchange.usage = json.loads(line[6:]).get("usage") or exchange.usage
        self._model.follow_script(exchange)


# Short system prompts, so that each conversation is mostly its own, and quick to read.
AGENTS = {
    "build": {"prompt": "Work."},
    "on-m": {"mode": "subagent", "model": "fake/m", "prompt": "Work."},
    "on-other": {"mode": "subagent", "model": "fake/other", "prompt": "Work."},
}


def subagents(host, model, commands, tokens, agents=("on-m",)):
    """The calls that start one subagent for each list of commands, and the subagents' prompts."""
    marks = [model.script(*([host.shell(command)] for command in each)) for each in commands]
    calls = [
        host.subagent(f"{mark} {filler(tokens, mark)}", agents[n % len(agents)])
        for n, mark in enumerate(marks)
    ]
    return calls, marks
