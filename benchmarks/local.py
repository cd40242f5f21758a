"""Subagents on a real llama-server and a real Ollama. Only what the model answers is scripted."""

import time
from contextlib import closing, contextmanager
from functools import partial
from itertools import pairwise, product

from tests.harness.hosts import V1, V2, provider
from tests.harness.llama import MODEL, SMALL_MODEL, LlamaServer
from tests.harness.model import ScriptedModel
from tests.harness.ollama import Ollama
from tests.harness.relay import AGENTS, Relay, subagents

from .lab import lab
from .learning import side_by_side
from .ratios import in_pairs, pair_by_pair

LINES = V2, V1
AUTO = {"auto": True}
PLAIN_AND_AUTO = {"no plugin": None, "auto": AUTO}
RIGHT_NUMBER = {"auto": False, "subagent": {"concurrency": 1}}
NO_PARKING = "--cache-ram", 0


@contextmanager
def _host(it, server, options, line, **settings):
    """The subagents' parent has a scripted model of its own, which takes the slow first turn."""
    with closing(ScriptedModel()) as parent:
        providers = {"fake": provider(it.model.url, **settings), "parent": provider(parent.url)}
        host = it.host(options, line, provider=providers, agent=AGENTS, model="parent/m").start()
        host.turn(parent.script([host.shell("true")]))
        yield host, parent, Relay(it.model, server)


def _timed(host, prompt):
    began = time.monotonic()
    host.begin(prompt).result()
    return time.monotonic() - began


def _five_subagents(line, options, slots, weights=MODEL, tokens=5000):
    """Each makes seven requests."""
    with (
        lab() as it,
        LlamaServer(
            it.folder / "log", 8192 * slots, *NO_PARKING, slots=slots, model=weights
        ) as server,
        _host(it, server, options, line) as (host, parent, relay),
    ):
        calls, children = subagents(host, it.model, [["true"] * 6] * 5, tokens)
        return _timed(host, parent.script(calls)), relay.read_against_once(children)


def warm_conversations():
    for line, slots in product(LINES, (1, 2)):
        for name, options in PLAIN_AND_AUTO.items():
            seconds, read = _five_subagents(line, options, slots)
            yield f"{line.line}, {slots} slots, {name}: read {read:.2f}x, {seconds:.1f} s"


def ample_cache():
    """Both sides use one llama-server, since two alike can differ twofold in speed."""

    def first_time(it, host, parent, command):
        it.sidecar.cli("forget", "requests:fake")
        calls, _ = subagents(host, it.model, [[command] * 6] * 5, 5000)
        return _timed(host, parent.script(calls))

    for line, slots in product(LINES, (1, 2)):
        with (
            lab() as it,
            LlamaServer(it.folder / "log", 8192 * slots, "--no-kv-unified", slots=slots) as server,
            _host(it, server, AUTO, line) as ours,
            _host(it, server, None, line) as plain,
        ):
            for command, count in ("true", 4), ("sleep 1", 2):
                sides = (partial(first_time, it, *side[:2], command) for side in (ours, plain))
                ratio = pair_by_pair(in_pairs(*sides, count), "1.1x")
                yield f"{line.line}, {slots} slots, `{command}`, with no plugin: {ratio}"


def small_model():
    """SmolLM2-135M reads a few hundred tokens a second on one core, so the prompts are short."""

    def measure(line):
        for name, options in (PLAIN_AND_AUTO | {"right number": RIGHT_NUMBER}).items():
            seconds, read = _five_subagents(line, options, 1, SMALL_MODEL, tokens=600)
            yield f"{line.line}, {name}: {seconds:.0f} s, read {read:.2f}x"

    yield from side_by_side(measure, product(LINES))


def long_tool_call():
    """Of five subagents on one slot, the first makes a tool call of 60 s."""
    for line in LINES:
        with (
            lab() as it,
            LlamaServer(it.folder / "log", 8192, *NO_PARKING, slots=1) as server,
            _host(it, server, AUTO, line) as (host, parent, _),
        ):
            commands = [["true", "true", "sleep 60"], *[["true"] * 3] * 4]
            calls, _ = subagents(host, it.model, commands, 5000)
            host.begin(parent.script(calls)).result()
            *spans, last = sorted((each.began, each.ended) for each in it.model.exchanges)
            idle = max(after[0] - before[1] for before, after in pairwise(spans))
            yield (
                f"{line.line}: while others waited, the server was idle for {idle:.1f} s at most;"
                f" they ended {last[0] - spans[-1][1]:.0f} s before the call did"
            )


def ollama_queue():
    """Eight subagents of three requests, with opencode's header timeout scaled to 5 s."""
    for line, (name, options) in product(LINES, PLAIN_AND_AUTO.items()):
        with (
            lab() as it,
            Ollama(it.folder, CONTEXT_LENGTH=8192) as server,
            _host(it, server, options, line, headerTimeout=5000) as (host, parent, relay),
        ):
            prompt = parent.script(subagents(host, it.model, [["true"] * 2] * 8, 4000)[0])
            took = _timed(host, prompt)
            finished = sum("done" in result for result in parent.results(prompt))
            yield (
                f"{line.line}, {name}: {finished} of 8 finish, {relay.timeouts} requests time out,"
                f" {took:.0f} s"
            )


def ollama_swaps():
    """Six subagents of four requests, on two models of which one fits."""
    for line, (name, options) in product(LINES, PLAIN_AND_AUTO.items()):
        with (
            lab() as it,
            Ollama(it.folder, MAX_LOADED_MODELS=1) as server,
            _host(it, server, options, line) as (host, parent, _),
        ):
            calls, _ = subagents(host, it.model, [["true"] * 3] * 6, 1000, ["on-m", "on-other"])
            took = _timed(host, parent.script(calls))
            yield f"{line.line}, {name}: {server.loads() - 1} swaps, {took:.0f} s"


ALL = [warm_conversations, ample_cache, small_model, long_tool_call, ollama_queue, ollama_swaps]
