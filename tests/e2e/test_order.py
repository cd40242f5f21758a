"""Who goes first on a real opencode, by what the model server and the commands themselves see."""

import re
import threading

import pytest

from tests.harness.hosts import V2
from tests.harness.wait import until

BUILDS = {"pools": {"builds": {"concurrency": 1, "commands": ["*"]}}}
ONE_REQUEST = {"models": {"fake": {"concurrency": 1}}}


def queue_builds(host, model, probe, sidecar, *sessions):
    """Each session's builds are in line before the next session begins."""
    turns, total = [], 0
    for names in sessions:
        turns.append(host.begin(model.script(probe.held_calls(type(host), names))))
        total += len(names)
        sidecar.await_counts(waiting=total - 1)
    return turns


def test_sessions_take_turns_and_each_keeps_its_models_order(line, start, model, probe, sidecar):
    sessions = ["a1", "a2", "a3", "a4"], ["b1", "b2"], ["c1"]
    turns = queue_builds(start(line, BUILDS), model, probe, sidecar, *sessions)
    probe.let_go()
    for turn in turns:
        turn.result(60)
    assert probe.started == ["a1", "a2", "b1", "c1", "a3", "b2", "a4"]


def test_the_round_goes_on_after_the_sidecar_is_killed(start, model, probe, sidecar):
    sessions = ["a1", "a2", "a3", "a4"], ["b1", "b2"]
    turns = queue_builds(start(V2, BUILDS), model, probe, sidecar, *sessions)
    probe.let_go("a1")
    probe.await_started("a2")
    store = sidecar.home / "store.sqlite"
    journal = store.with_name("store.sqlite-journal")
    until(lambda: store.exists() and b"mark" in store.read_bytes() and not journal.exists())
    old = sidecar.endpoint
    sidecar.process.kill()
    until(lambda: sidecar.endpoint not in (None, old))
    # Until the new sidecar has taken stock, they wait for their steps and not yet for the pool.
    until(lambda: {p["name"]: p["waiting"] for p in sidecar.listing()["pools"]}.get("builds") == 4)
    probe.let_go()
    for turn in turns:
        turn.result(60)
    assert probe.started == ["a1", "a2", "b1", "a3", "b2", "a4"]


def test_a_subagent_that_has_begun_goes_before_those_that_have_not(line, start, model, sidecar):
    host = start(line, ONE_REQUEST)
    (host.project / "notes").write_text("notes")
    children = [model.script([line.read(host.project / "notes")]) for _ in range(4)]
    prompt = model.script([line.subagent(child) for child in children])
    # How many wait while the first two children are answered: by the second, the first is back.
    waiting = [3, 3]

    def serve(exchange):
        if exchange not in model.of(prompt) and waiting:
            sidecar.await_counts(waiting=waiting.pop())
        model.follow_script(exchange)

    model.serve = serve
    host.turn(prompt)
    first, _, third = model.exchanges[1:4]
    assert (third.script, third.step) == (first.script, 1)


@pytest.mark.parametrize(("priority", "first"), [("high", "agent"), ("normal", "other")])
def test_a_turn_passes_its_priority_to_its_agent(prepare, start, model, sidecar, priority, first):
    host, go = start(V2, ONE_REQUEST), threading.Event()
    holder = model.script(lambda exchange: go.wait(90) and exchange.answer("done"))
    prompts = {"other": model.script(), "agent": model.script()}
    turns = [host.begin(holder)]
    until(lambda: model.of(holder))
    turns.append(host.begin(prompts["other"]))
    sidecar.await_counts(waiting=1)
    wrapper = sidecar.command, "run", "--priority", priority, "--"
    run = prepare(V2, ONE_REQUEST, env={}).run(prompts["agent"], *wrapper)
    sidecar.await_counts(waiting=3)  # the agent asks for a title too
    go.set()
    run.communicate(timeout=60)
    for turn in turns:
        turn.result(60)
    assert min(prompts, key=lambda name: model.of(prompts[name])[-1].began) == first


def test_status_names_work_by_its_sessions_title_and_its_subagents_description(
    line, start, model, probe, sidecar
):
    host = start(line, {"subagent": {"concurrency": 1}})
    children = [model.script(probe.held_calls(line, [name])) for name in "ab"]
    calls = [line.subagent(child, description="Scan the code") for child in children]
    host.begin(model.script(calls), host.new_session("Fix the parser"))
    probe.await_count(1)
    sidecar.await_counts(waiting=1)
    status = sidecar.cli("status").stdout
    assert status.count(' in "Fix the parser"') == 2
    assert re.search(rf'{line.shell_tool} in "Scan the code"  for \S+, pid \d+, \d+ MB', status)
    assert (
        'number 1 in line for a subagent slot (1 of 1), behind subagent "Scan the code"' in status
    )


def test_a_title_that_comes_during_the_turn_is_shown(line, start, model, probe, sidecar):
    host = start(line, {})
    host.begin(model.script(probe.held_calls(line, "a")), host.new_session(title=None))
    probe.await_count(1)
    until(lambda: "New session" not in sidecar.listing()["leases"][0].get("title", "New session"))
