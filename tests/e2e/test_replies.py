"""What the shim reads out of a provider's replies, and what it has opencode do about them."""

import json
import sys
import time
from pathlib import Path

import pytest

from tests.harness.hosts import V1, V2, provider
from tests.harness.over_websocket import over_websocket
from tests.harness.plans import Plan, subagents
from tests.harness.refusals import TOO_MANY_TOKENS, WINDOW, Shape, error
from tests.harness.wait import until

AUTO = {"auto": True}


class Spy:
    """Options for a sidecar that keeps what it hears."""

    def __init__(self, tmp_path):
        self._frames = tmp_path / "frames"
        command = [sys.executable, str(Path(__file__).with_name("spy.py")), str(self._frames)]
        self.options = AUTO | {"sidecar": {"command": command}}

    def heard(self, method):
        frames = map(json.loads, self._frames.read_text().splitlines())
        return [frame["params"] for frame in frames if frame.get("method") == method]


def apart(model, names):
    """Config that gives each name an agent with a provider of its own."""
    agents = {name: {"mode": "subagent", "model": f"{name}/m"} for name in names}
    return {"agent": agents, "provider": {name: provider(model.url) for name in ("fake", *names)}}


def spent_for(seconds, shape, headers=(), then="finished well"):
    """A step that finds its window spent, from its first request on."""
    first = []

    def step(exchange):
        first.append(now := time.time())
        if now >= first[0] + seconds:
            return exchange.answer(then)
        status, body, own = shape(first[0] + seconds, now)
        return Shape(status, body, (*headers, *own)).send(exchange)

    return step


def refused(times, shape):
    """A step that is refused so many times, and then served."""
    left = [shape] * times
    return lambda exchange: left.pop().send(exchange) if left else exchange.answer("finished well")


def test_every_spent_window_is_waited_out_and_no_step_is_done_twice(line, start, model, tmp_path):
    config, children = apart(model, [*WINDOW, "midway"]), {}
    # In this protocol, both hosts begin a call before the answer has ended.
    config["provider"]["midway"] = provider(model.url, "@ai-sdk/anthropic")
    host = start(line, AUTO, **config)
    done = tmp_path / "done"
    for name, shape in WINDOW.items():
        # If opencode went by this header, the test would time out.
        misleading = [("retry-after", "900")] * (name in ("codex", "anthropic", "zai"))
        work = [host.shell(f"echo {name} >> {done}")]
        children[name] = model.script(work, spent_for(2, shape, misleading))

    def call_and_then_refuse(exchange):
        exchange.calls([host.shell(f"echo midway >> {done}")])
        until(lambda: done.exists() and "midway" in done.read_text())
        exchange.event("error", **WINDOW["codex"](time.time() + 1, time.time()).body)

    children["midway"] = model.script(call_and_then_refuse, "finished well")
    prompt = model.script([host.subagent(child, name) for name, child in children.items()])
    host.turn(prompt)
    results = model.results(prompt)
    assert [result for result in results if "finished well" not in result] == []
    assert sorted(done.read_text().split()) == sorted(children)
    assert {len(model.of(children[name])) for name in WINDOW} == {3}


def test_a_later_reset_fails_with_a_note_for_the_person_and_the_parent(line, start, model):
    # opencode gives up at once on these, or can be told to make its own attempts quickly.
    names = ["codex", "zai", "forbidden", *(["go"] if line is V2 else ["codex-stream", "minimax"])]
    host = start(line, AUTO, **apart(model, names))
    quickly = {name: [("retry-after-ms", "1")] for name in ("codex", "zai")}
    steps = {name: spent_for(9000, WINDOW[name], quickly.get(name, ())) for name in names}
    prompt = model.script([host.subagent(model.script(steps[name]), name) for name in names])
    host.turn(prompt)
    for result in model.results(prompt):
        assert "maxWait" in result.partition("sage limit")[2]
    session = host.turn(model.script(spent_for(9000, WINDOW["forbidden"])))
    assert "maxWait" in host.transcript(session).partition("reached your usage limit")[2]


@pytest.mark.parametrize("name", ["codex-stream", "minimax"])
def test_v1_waits_out_a_window_that_its_last_attempt_meets(start, model, name):
    host, window = start(V1, AUTO), spent_for(1, WINDOW[name])
    host.turn(model.script())
    briefly = Shape(429, error("Slow down."), (("retry-after-ms", "10"),))
    prompt = model.script(
        lambda each: (briefly.send if len(model.of(prompt)) < 6 else window)(each)
    )
    assert "finished well" in host.transcript(host.turn(prompt))
    assert len(model.of(prompt)) == 7


@pytest.mark.parametrize(("line", "status"), [(V1, 429), (V1, None), (V2, None)])
def test_too_many_tokens_is_no_reason_to_compact(line, start, model, status):
    shape = TOO_MANY_TOKENS._replace(status=status)
    host = start(line, AUTO)
    alone = host.turn(model.script(refused(1, shape)))
    assert "finished well" in host.transcript(alone)
    assert len(model.exchanges) == 2

    plan = Plan(model, 2, shape)
    prompt, finished = subagents(host, model, count=6, requests=1)
    plan.judge_together(6, prompt)
    host.turn(prompt)
    assert plan.refused
    assert (finished(), len(plan.served)) == (6, 8)


def test_control_without_the_plugin_v1_compacts(start, model):
    host = start(V1, None)
    assert '"compaction"' in host.transcript(host.turn(model.script(refused(1, TOO_MANY_TOKENS))))


def test_only_a_persons_own_message_is_a_prompt(line, start, model, tmp_path):
    spy = Spy(tmp_path)
    host = start(line, spy.options, env={})
    child = model.script(lambda exchange: until(lambda: over) and exchange.answer("done"))
    over = []
    prompt = model.script([host.subagent(child, background=True)])
    over.append(host.turn(prompt))
    until(lambda: len(model.exchanges) == 4)  # the child's end has woken its parent
    host.turn(model.script(), over[0])
    facts = [begin["fact"] for begin in spy.heard("_host.begin")]
    prompted = [fact["prompted"] for fact in facts if fact["kind"] == "request"]
    assert prompted == [True, False, False, False, True]


def test_v2_reads_a_websockets_frames(start, model, tmp_path):
    spy, window = Spy(tmp_path), spent_for(1, WINDOW["anthropic"])
    limits = {"primary": {"used_percent": 91.5, "window_minutes": 300}, "secondary": None}

    def serve(exchange):
        exchange.event("codex.rate_limits", rate_limits=limits)
        model.follow_script(exchange)

    model.serve = serve
    with over_websocket(model) as url:
        fake = provider(url, "@ai-sdk/openai", transport="websocket")
        host = start(V2, spy.options, provider={"fake": fake}, env={})
        assert "finished well" in host.transcript(host.turn(model.script(window)))
        failure, success = until(lambda: (both := spy.heard("_host.finish"))[1:] and both)
        [answer] = [each for each in spy.heard("_host.update") if each["fact"].get("responding")]

        later = host.turn(model.script(spent_for(9000, WINDOW["codex"])))
        assert "maxWait" in host.transcript(later)

    assert {exchange.path for exchange in model.exchanges} == {"websocket"}
    assert failure["outcome"]["status"] == 429
    assert failure["outcome"]["headers"]["anthropic-ratelimit-unified-5h-status"] == "rejected"
    assert success["outcome"]["usage"]["input_tokens"] == len(model.exchanges[1].raw) // 4
    assert answer["id"] == success["id"]
    assert answer["fact"]["headers"]["x-codex-primary-used-percent"] == "91.5"
