"""Six subagents on a scripted server whose shared cache fits about two of them."""

import time

from tests.harness.kv_cache import six_growing_subagents

from .lab import lab

WINDOW = 24_000
SETUPS = {
    "no plugin": None,
    "subagent.concurrency 1": {"subagent": {"concurrency": 1}},
    "models.fake.tokens": {"models": {"fake": {"tokens": WINDOW}}},
}


def shared_cache():
    for name, options in SETUPS.items():
        with lab() as it:
            host = it.host(options).start()
            host.turn(it.model.script())
            prompt, _, cache = six_growing_subagents(host, it.model, WINDOW, seconds=3)
            began = time.monotonic()
            host.begin(prompt).result()
            took = time.monotonic() - began
            finished = sum("done" in result for result in it.model.results(prompt))
            refused = f"{cache.refusals} of {len(it.model.exchanges) - 1} requests refused"
            yield f"{name}: {finished} of 6 finished, {refused}, {took:.0f} s"
