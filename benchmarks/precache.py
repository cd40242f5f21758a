"""What the shared base context saves, and what it costs."""

import time
from statistics import median

from opencode_permits._config.options import PrecacheOptions
from opencode_permits._precache.block import build
from tests.harness.hosts import provider
from tests.harness.llama import LlamaServer
from tests.harness.prompt_cache import NOTES, AnthropicCache, shared_share

from .lab import lab

ON = {"precache": {"files": ["notes.md"]}}
AGENTS = "general", "explore"


def setups(**config):
    """Without the plugin, the same 20 kB reach every agent the usual way, as AGENTS.md."""
    for name, options, file in (("plain", None, "AGENTS.md"), ("precache", ON, "notes.md")):
        with lab() as it:
            host = it.host(options, **{key: make(it) for key, make in config.items()})
            (host.project / file).write_text(NOTES)
            yield name, it, host.start()


def in_sequence(it, host):
    children = [it.model.script() for _ in AGENTS]
    parent = it.model.script(
        *([host.subagent(*pair)] for pair in zip(children, AGENTS, strict=True))
    )
    host.turn(parent)
    return [it.model.of(prompt)[0] for prompt in (parent, *children)]


def prefix():
    for name, it, host in setups():
        parent, *children = in_sequence(it, host)
        shares = (
            f"{a} {shared_share(parent, c):.0%}" for a, c in zip(AGENTS, children, strict=True)
        )
        yield f"{name}: first requests repeat the parent's for " + ", ".join(shares)


def llama_cache():
    """Each request goes to the real server for its usage, and the script then answers it."""
    for name, it, host in setups():
        with LlamaServer(it.folder / "llama.log", 65_536) as server:

            def serve(exchange, it=it, server=server):
                changed = {
                    "stream": False,
                    "stream_options": None,
                    "max_tokens": 1,
                    "max_completion_tokens": 1,
                }
                exchange.usage = server.ask("/v1/chat/completions", exchange.body | changed)[
                    "usage"
                ]
                it.model.follow_script(exchange)

            it.model.serve = serve
            usages = [child.usage for child in in_sequence(it, host)[1:]]
        yield f"{name}: cached_tokens " + ", ".join(
            f"{agent} {usage['prompt_tokens_details']['cached_tokens']} of {usage['prompt_tokens']}"
            for agent, usage in zip(AGENTS, usages, strict=True)
        )


def anthropic_cache():
    anthropic = {"provider": lambda it: {"fake": provider(it.model.url, "@ai-sdk/anthropic")}}
    for name, it, host in setups(**anthropic):
        AnthropicCache(it.model, prefill_seconds=3)
        children = [it.model.script() for _ in range(20)]
        host.turn(
            it.model.script([host.subagent(c, AGENTS[n % 2]) for n, c in enumerate(children)])
        )
        usages = [it.model.of(child)[0].usage for child in children]
        read = [usage["cache_read_input_tokens"] for usage in usages]
        share = sum(read) / (sum(read) + sum(usage["input_tokens"] for usage in usages))
        hits = sum(map(bool, read))
        yield f"{name} (simulated): {hits} of 20 hit, {share:.0%} of their tokens read"


def big_tree():
    with lab() as it:
        host = it.host(ON)
        (host.project / "notes.md").write_text(NOTES[:8000])
        for n in range(50_000):
            folder = host.project / f"pkg{n // 1000}/mod{n // 20 % 50}"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"file{n % 20}.py").touch()
        time.sleep(2.5)  # what is newer than this is read again, not just stat'ed

        def timed(action, rounds):
            times = []
            for _ in range(rounds):
                began = time.perf_counter()
                action()
                times.append(time.perf_counter() - began)
            return median(times) * 1e3

        options = PrecacheOptions(**ON["precache"])
        block = build(host.project, options)
        took = timed(lambda: build(host.project, options), 9)
        yield f"build: {took:.0f} ms for {len(block.text)} bytes"

        client = it.sidecar.start() and it.sidecar.connect()
        client.call("_host.attach", project=str(host.project), options=ON, ancestors=[])
        since = client.call("_host.base")["snapshot"]
        check = timed(lambda: client.call("_host.base", since=since), 200)

        children = [it.model.script() for _ in range(30)]
        parent = it.model.script(*([host.subagent(child)] for child in children))
        host.start().turn(parent)
        steps = zip(it.model.of(parent), children, strict=False)
        start = median(it.model.of(child)[0].began - step.ended for step, child in steps) * 1e3
        share = f"{check / (start - check):.1%} on top of the rest"
        yield f"check over the socket: {check:.1f} ms, {share} of a {start:.0f} ms subagent start"
