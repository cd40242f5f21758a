"""The shared base context, judged by the bytes that reach the model."""

import json
import threading

import pytest

from tests.harness.hosts import V1, V2, provider
from tests.harness.kv_cache import count_tokens
from tests.harness.prompt_cache import NOTES, shared_share
from tests.harness.wait import until

ON = {"precache": {"files": ["notes.md"]}}
PROTOCOLS = {"chat": "openai-compatible", "responses": "openai", "anthropic": "anthropic"}


@pytest.fixture
def with_notes(prepare):
    def start(line, options=ON, **config):
        host = prepare(line, options, **config)
        (host.project / "notes.md").write_text(NOTES)
        return host.start()

    return start


def family(host, model, *agents, steps=()):
    """Takes a turn that starts each agent in a step of its own. Returns their first requests."""
    children = [model.script(*steps) for _ in agents]
    calls = [[host.subagent(child, agent)] for child, agent in zip(children, agents, strict=True)]
    parent = model.script(*calls)
    host.turn(parent)
    return [model.of(prompt)[0] for prompt in (parent, *children)]


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.main
def test_children_repeat_their_parents_prefix(with_notes, model, protocol):
    host = with_notes(V2, provider={"fake": provider(model.url, f"@ai-sdk/{PROTOCOLS[protocol]}")})
    parent, general, explore = family(host, model, "general", "explore")
    for child in (general, explore):
        assert child.body["tools"] == parent.body["tools"]
        assert shared_share(parent, child) >= 0.9
        assert child.raw.count("cache_control") == parent.raw.count("cache_control") <= 4
    assert "file search specialist" in explore.raw
    assert "You can use only these tools" in explore.raw


def test_a_compressed_body_is_aligned_too(with_notes, model):
    fake = provider(model.url, "@ai-sdk/openai", encoding="zstd")
    parent, child = family(with_notes(V2, provider={"fake": fake}), model, "explore")
    assert parent.headers["Content-Encoding"] == "zstd"
    assert shared_share(parent, child) >= 0.9


def test_control_without_precache_they_do_not(with_notes, model):
    parent, *children = family(with_notes(V2, {}), model, "general", "explore")
    assert max(shared_share(parent, child) for child in children) < 0.5


def test_explore_still_cannot_write(with_notes, model):
    host = with_notes(V2)
    child = family(host, model, "explore", steps=[[V2.write(host.project / "x")]])[1]
    assert "write" in [tool["function"]["name"] for tool in child.body["tools"]]
    assert "write" in model.exchanges[2].body["messages"][-1]["content"]
    assert not (host.project / "x").exists()


def test_a_child_on_another_model_or_with_align_off_keeps_its_own_tools(with_notes, model):
    elsewhere = with_notes(V2, agent={"explore": {"model": "fake/other"}})
    unaligned = with_notes(V2, {"precache": ON["precache"] | {"alignTools": False}})
    for host in (elsewhere, unaligned):
        parent, child = family(host, model, "explore")
        assert len(child.body["tools"]) < len(parent.body["tools"])
        assert NOTES in child.body["messages"][0]["content"]


def test_an_edit_reaches_the_next_subagent_after_the_prefix(line, with_notes, model, sidecar):
    host = with_notes(line)
    before, after, fresh = model.script(), model.script(), model.script()

    def restart_the_sidecar(exchange):
        sidecar.process.kill()
        exchange.answer([line.subagent(after)])

    steps = (
        [line.shell("touch notes.md")],
        [line.subagent(before)],
        [line.shell("echo REVISED > notes.md")],
    )
    parent = model.script(*steps, restart_the_sidecar)
    host.turn(parent)
    host.turn(fresh)

    def system(exchange):
        return exchange.body["messages"][0]["content"]

    [before], [after], [fresh] = map(model.of, (before, after, fresh))
    assert "update to base context" not in before.raw
    assert system(after) == system(before)
    assert "REVISED" in json.dumps(after.body["messages"][1:])
    assert len({system(exchange) for exchange in model.of(parent)}) == 1
    assert "REVISED" in system(fresh)
    assert NOTES not in system(fresh)


def test_on_v1_the_block_leads_every_system_prompt_but_the_titles(with_notes, model):
    host = with_notes(V1)
    host.turn(model.script([V1.subagent(model.script(), "explore")]), host.new_session(title=None))
    until(lambda: len(model.exchanges) == 4)
    for exchange in model.exchanges:
        assert exchange.body["messages"][0]["content"].startswith("=== ") != exchange.is_title


def test_siblings_on_a_cold_prefix_go_after_the_firsts_response_begins(
    line, with_notes, model, sidecar
):
    begin, end = threading.Event(), threading.Event()

    def slowly(exchange):
        begin.wait(60)
        exchange.delta({"role": "assistant", "content": ""})
        end.wait(60)
        exchange.answer("done")

    host = with_notes(line, agent={"explore": {"model": "fake/other"}})
    children = model.script(slowly)
    turn = host.begin(model.script([line.subagent(children + str(n), "explore") for n in range(4)]))
    sidecar.await_counts(waiting=3)
    assert len(until(lambda: model.of(children))) == 1
    begin.set()
    until(lambda: len(model.of(children)) == 4)
    end.set()
    turn.result()
    sidecar.await_empty()


def test_the_weight_includes_the_block_and_the_borrowed_tools(with_notes, model, sidecar):
    weights = []

    def serve(exchange):
        weights.append(next(p["used"] for p in sidecar.listing()["pools"] if "tokens" in p["name"]))
        exchange.usage |= {
            "prompt_tokens": 12_000,
            "prompt_tokens_details": {"cached_tokens": 9000},
        }
        model.follow_script(exchange)

    model.serve = serve
    host = with_notes(V2, ON | {"models": {"fake": {"tokens": 10**6}}})
    family(host, model, "explore")
    assert weights[0] >= count_tokens(model.exchanges[0].body) * 0.9
    assert weights[1] > 12_000
    assert "read from cache: 75% of" in sidecar.cli("precache", cwd=host.project).stderr
