"""Subagents under `auto`, on a real llama-server and a real Ollama."""

import json
import os
import threading
import time

import pytest

from tests.harness import llama, ollama
from tests.harness.hosts import V1, V2, provider
from tests.harness.relay import AGENTS, Relay, filler, subagents
from tests.harness.wait import until

AUTO = {"auto": True}

pytestmark = pytest.mark.skipif(
    not ollama.PROGRAM.exists() and not os.environ.get("CI"),
    reason="no model servers: install micromamba, then run `python -m tests.harness.llama`",
)


@pytest.mark.alone
@pytest.mark.parametrize(("line", "slots"), [(V2, 1), (V1, 2)])
def test_each_conversation_is_read_little_more_than_once(
    line, slots, start, model, sidecar, tmp_path
):
    host = start(line, AUTO, agent=AGENTS)
    with llama.LlamaServer(tmp_path / "log", 8192 * slots, "--cache-ram", 0, slots=slots) as server:
        relay = Relay(model, server)
        host.turn(model.script([host.shell("true")]))  # opencode's first tool call is slow
        calls, children = subagents(host, model, [["true"] * 6] * 5, 6000)
        host.begin(model.script(calls)).result()
    # With two slots we can misjudge whom a test pushes out, which costs one more miss.
    assert relay.read_against_once(children) <= (1.5 if slots == 1 else 1.6)
    assert server.peak_by_log() == slots
    assert f"read from cache, keeps {slots} warm" in sidecar.cli("top", "--once").stdout
    sidecar.await_empty()


def test_control_without_the_plugin_it_is_read_for_each_request(start, model, tmp_path):
    host = start(V2, None, agent=AGENTS)
    with llama.LlamaServer(tmp_path / "log", 8192, "--cache-ram", 0, slots=1) as server:
        relay = Relay(model, server)
        calls, children = subagents(host, model, [["true"] * 2] * 3, 4000)
        host.begin(model.script(calls)).result()
    assert relay.read_against_once(children) > 2


def test_a_question_in_one_opencode_passes_the_subagents_of_another(start, model, sidecar):
    flowing = threading.Event()

    def slowly(exchange):
        time.sleep(0.5)
        flowing.wait(60)
        model.follow_script(exchange)

    model.pages["/api/ps"] = {"models": [{"name": "m", "context_length": 10**6}]}
    hosts = start(V1, AUTO, agent=AGENTS), start(V2, AUTO, agent=AGENTS)
    for busy, asking in hosts, hosts[::-1]:
        model.serve = model.follow_script
        session = asking.turn(model.script())
        model.serve = slowly
        flowing.set()
        turn = busy.begin(model.script(subagents(busy, model, [[]] * 9, 10)[0]))
        until(lambda: len(sidecar.listing()["waiting"]) > 5)
        flowing.clear()  # so that none passes while a slow host takes in the question
        question = model.script()
        asked = asking.begin(question, session)
        until(lambda: model.of(question) or session in str(sidecar.listing()))  # noqa: B023
        before = len(model.exchanges)
        flowing.set()
        asked.result(60)
        assert model.exchanges.index(model.of(question)[0]) - before <= 2
        turn.result()
    sidecar.await_empty()


@pytest.mark.alone
def test_ollama_is_not_queued_at_or_made_to_swap_and_its_cuts_are_told(
    line, start, model, sidecar, tmp_path
):
    providers = {"fake": provider(model.url, headerTimeout=5000)}
    host = start(line, AUTO, agent=AGENTS, provider=providers)

    def warnings():
        return sidecar.connect().call("lease.stats")["warnings"]

    with ollama.Ollama(tmp_path, MAX_LOADED_MODELS=1, CONTEXT_LENGTH=6144) as server:
        Relay(model, server)
        calls, _ = subagents(host, model, [["true"] * 2] * 8, 200, ["on-m", "on-other"])
        prompt = model.script(calls)
        host.begin(prompt).result()
        assert ["done" in result for result in model.results(prompt)] == [True] * 8
        swaps = server.loads() - 1
        assert 2 <= swaps <= 4
        assert not warnings()

        for _ in range(2):
            host.turn(f"{model.script()} {filler(9000, 0)}")
        (warning,) = until(warnings)
        assert "6,144" in warning
        assert "OLLAMA_CONTEXT_LENGTH" in warning

    def reported():
        rows = json.loads(sidecar.cli("report", "--json").stdout)["servers"]
        return sum(row["swaps"] for row in rows)

    until(lambda: reported() == swaps, what=reported)
    sidecar.await_empty()
