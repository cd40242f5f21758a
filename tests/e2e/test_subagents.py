"""The `subagent` option. A subagent's span is that of the command it runs."""

import re

import pytest

from tests.harness.binaries import OLD_V1
from tests.harness.hosts import V1, V2
from tests.harness.wait import until

NESTING = {
    V2: {"experimental": {"subagent_depth": 4}},
    V1: {} if OLD_V1 else {"subagent_depth": 4},
}
NEST = {
    "agent": {"nest": {"mode": "subagent", "description": "nests", "permission": {"task": "allow"}}}
}


def limit(n, **more):
    return {"subagent": {"concurrency": n, **more}}


@pytest.fixture
def child(model, probe):
    def child(line, name, held=False, **more):
        return line.subagent(model.script([line.shell(probe.command(name, held=held))]), **more)

    return child


@pytest.mark.parametrize("background", [False, True], ids=["foreground", "background"])
def test_six_subagents_peak_at_two(line, start, model, probe, sidecar, child, background):
    more = {"background": True} if background else {}
    calls = [child(line, f"s{n}", held=True, **more) for n in range(6)]
    start(line, limit(2)).begin(model.script(calls))
    probe.await_count(2)
    sidecar.await_counts(waiting=4)
    assert len({exchange.script for exchange in model.exchanges}) == 3  # the parent and two
    probe.let_go()
    until(lambda: len(probe.ended) == 6)
    assert probe.peak() == 2
    sidecar.await_empty()


@pytest.mark.main
def test_control_six_subagents_peak_at_six(start, model, probe, child):
    start(V2, {}).begin(model.script([child(V2, f"s{n}", held=True) for n in range(6)]))
    probe.await_count(6)
    assert probe.peak() == 6


@pytest.mark.main
def test_two_levels_finish_with_every_limit_at_one(line, start, model, probe, sidecar, child):
    def middle(name):
        calls = [child(line, f"{name}1"), line.shell(probe.command(name)), child(line, f"{name}2")]
        return line.subagent(model.script(calls), agent="nest")

    options = limit(1) | {
        "tool": {"concurrency": 1},
        "pools": {"all": {"concurrency": 1, "tools": ["*"]}},
        "models": {"fake": {"concurrency": 1}},
    }
    start(line, options, **NEST, **NESTING[line]).turn(model.script([middle("a"), middle("b")]))
    assert probe.ended == ["a1", "a", "a2", "b1", "b", "b2"]
    assert (probe.peak(), model.peak()) == (1, 1)
    sidecar.await_empty()


def test_a_subagents_children_run_one_after_the_other(line, start, model, probe, sidecar, child):
    def middle(name):
        calls = [child(line, f"{name}1"), child(line, f"{name}2")]
        return line.subagent(model.script(calls, [line.shell(probe.command(name))]), agent="nest")

    start(line, limit(1), **NEST, **NESTING[line]).turn(model.script([middle("a"), middle("b")]))
    assert (len(probe.ended), probe.peak(), model.peak()) == (6, 1, 1)
    sidecar.await_empty()


def test_a_subagent_works_on_while_its_background_child_waits(
    line, start, model, probe, sidecar, child
):
    steps = (
        [child(line, "child", background=True)],
        [line.shell(probe.command("parent", held=True))],
    )
    host = start(line, limit(1), **NEST, **NESTING[line])
    host.begin(model.script([line.subagent(model.script(*steps), agent="nest")]))
    probe.await_started("parent")
    sidecar.await_counts(waiting=1)
    probe.let_go()
    until(lambda: probe.ended == ["parent", "child"])
    assert probe.peak() == 1
    sidecar.await_empty()


def test_a_resumed_or_woken_child_needs_a_slot_again(line, start, model, probe, sidecar, child):
    host = start(line, limit(1))
    first = model.script([child(line, "first")])
    session = host.turn(first)
    sidecar.await_empty()
    finished = re.search(r"ses_\w+", model.results(first)[0])[0]

    host.begin(model.script([child(line, "holder", held=True)]))
    probe.await_started("holder")
    resumed = host.begin(model.script([child(line, "resumed", resume=finished)]), session)
    sidecar.await_counts(waiting=1)
    probe.let_go("holder")
    resumed.result()

    host.begin(model.script([child(line, "other", held=True)]))
    probe.await_started("other")
    woken = host.begin(model.script([line.shell(probe.command("woken"))]), finished)
    sidecar.await_counts(waiting=1)
    probe.let_go()
    woken.result()
    assert (probe.ended, probe.peak()) == (["first", "holder", "resumed", "other", "woken"], 1)
    sidecar.await_empty()


def test_a_child_moved_to_the_background_keeps_its_slot(start, model, probe, sidecar, child):
    # A server of its own, since the child can wake its parent after the test is over.
    host = start(V2, limit(1), env={})
    turn = host.begin(model.script([child(V2, "moved", held=True)], [child(V2, "next")]))
    probe.await_started("moved")
    host.http("POST", f"/api/session/{turn.session}/background")
    sidecar.await_counts(waiting=1)
    probe.let_go()
    until(lambda: probe.ended == ["moved", "next"])
    assert probe.peak() == 1
    sidecar.await_empty()


def test_a_slash_commands_subagent_takes_a_slot(line, start, model, probe, sidecar, child):
    template = model.script([line.shell(probe.command("slash"))])
    command = {"sub": {"template": template, "agent": "general", "subtask": True}}
    host = start(line, limit(1) | {"tool": {"concurrency": 1}}, command=command)
    host.begin(model.script([child(line, "holder", held=True)]))
    probe.await_started("holder")
    host.slash_command("sub")
    sidecar.await_counts(waiting=1)
    probe.let_go()
    until(lambda: probe.ended == ["holder", "slash"])
    assert probe.peak() == 1
    sidecar.await_empty()


@pytest.mark.main
def test_an_interrupt_frees_running_and_queued_children(line, start, model, probe, sidecar, child):
    host = start(line, limit(1))
    turn = host.begin(model.script([child(line, name, held=True) for name in "abc"]))
    probe.await_count(1)
    sidecar.await_counts(waiting=2)
    host.interrupt(turn.session)
    turn.result()
    sidecar.await_empty()
    assert len(probe.started) == 1


@pytest.mark.parametrize(("scope", "peak"), [("machine", 1), ("project", 2), ("session", 3)])
def test_scopes(start, model, probe, sidecar, child, scope, peak):
    here, there = (start(V2, limit(1, scope=scope)) for _ in range(2))
    turns = [
        host.begin(model.script([child(V2, f"{name}{n}", held=True) for n in range(2)]))
        for name, host in zip("abc", (here, here, there), strict=True)
    ]
    probe.await_count(peak)
    sidecar.await_counts(waiting=6 - peak)
    probe.let_go()
    for turn in turns:
        turn.result()
    assert (len(probe.ended), probe.peak()) == (6, peak)
