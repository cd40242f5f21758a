"""tool.concurrency, judged by the commands' own timestamps."""

import json

import pytest

from tests.harness.hosts import MCP_SERVER, V1, V2

NAMES = [f"c{n:02}" for n in range(20)]


def limit(n, **more):
    return {"tool": {"concurrency": n}, **more}


def burst(line, probe, names=NAMES):
    return [line.shell(probe.command(name, 0, held=True)) for name in names]


@pytest.mark.main
def test_twenty_calls_peak_at_three_and_start_in_the_models_order(
    line, start, model, probe, sidecar
):
    turn = start(line, limit(3)).begin(model.script(burst(line, probe)))
    probe.await_count(3)
    listing = sidecar.await_counts(leases=3, waiting=17)
    assert {(e["tool"], e["session"]) for e in listing["waiting"]} == {
        (line.shell_tool, turn.session)
    }
    for finished, name in enumerate(NAMES, 1):
        probe.let_go(name)
        probe.await_count(min(finished + 3, 20))
    turn.result()
    assert probe.peak() == 3
    assert sorted(probe.started[:3]) + probe.started[3:] == sorted(probe.ended) == NAMES
    sidecar.await_empty()


@pytest.mark.main
def test_control_without_the_plugin_they_peak_at_twenty(line, start, model, probe):
    start(line, None).begin(model.script(burst(line, probe)))
    probe.await_count(20)
    assert probe.peak() == 20


@pytest.mark.parametrize(("line", "options"), [(V2, {}), (V1, {}), (V2, limit(0))])
def test_without_auto_or_a_number_nothing_waits_or_is_measured(
    line, options, start, model, probe, sidecar
):
    start(line, {"auto": False} | options).begin(model.script(burst(line, probe)))
    probe.await_count(20)
    assert probe.peak() == 20
    listing = sidecar.listing()
    assert [pool["name"] for pool in listing["pools"] if not pool["name"].startswith("step:")] == []
    # The sidecar is not even told the commands.
    assert {lease["label"] for lease in listing["leases"]} == {line.shell_tool}


@pytest.mark.main
def test_an_interrupt_starts_none_of_the_queued(line, start, model, probe, sidecar):
    host = start(line, limit(3))
    probe.let_go(*NAMES[:5])
    turn = host.begin(model.script(burst(line, probe)))
    probe.await_count(8)
    sidecar.await_counts(leases=3, waiting=12)
    host.interrupt(turn.session)
    turn.result()
    sidecar.await_empty()
    # The session still works, and by the end of another turn a stray would have shown itself.
    host.turn(model.script([line.shell(probe.command("next"))]), turn.session)
    assert sorted(probe.started) == [*NAMES[:8], "next"]


def test_after_an_abort_a_queued_write_and_subagent_never_run(line, start, model, probe, sidecar):
    host = start(line, limit(1))
    child, file = model.script(), host.project / "written.txt"
    calls = [*burst(line, probe, ["first"]), line.write(file), line.subagent(child)]
    turn = host.begin(model.script(calls))
    probe.await_count(1)
    sidecar.await_counts(leases=1, waiting=2)
    host.interrupt(turn.session)
    turn.result()
    sidecar.await_empty()
    host.turn(model.script([line.shell("true")]), turn.session)
    assert not file.exists()
    assert model.of(child) == []


def test_a_long_call_keeps_its_lease_for_many_ttls(line, start, model, probe, sidecar):
    calls = [line.shell(probe.command("long", 4)), line.shell(probe.command("next"))]
    start(line, limit(1, lease={"ttlMs": 1200})).turn(model.script(calls))
    assert (probe.ended, probe.peak()) == (["long", "next"], 1)
    sidecar.await_empty()


def assert_mcp_calls_share_the_step(host, model, probe, sidecar):
    calls = [
        ("lab_work", probe.arguments(name, held=True)) if n % 2 else burst(host, probe, [name])[0]
        for n, name in enumerate(NAMES[:6])
    ]
    turn = host.begin(model.script(calls))
    probe.await_count(2)
    assert "lab_work" in json.dumps(model.exchanges[-1].body["tools"])
    assert sorted(probe.started) == ["c00", "c01"]
    sidecar.await_counts(leases=2, waiting=4)
    probe.let_go()
    turn.result()
    assert (len(probe.ended), probe.peak()) == (6, 2)


def test_built_in_and_mcp_tools_share_the_step(line, start, model, probe, sidecar):
    host = start(line, limit(2), **line.mcp(code_mode=False))
    assert_mcp_calls_share_the_step(host, model, probe, sidecar)


def test_so_do_those_of_an_mcp_server_that_connects_late(prepare, model, probe, sidecar):
    config = V2.mcp(code_mode=False)
    gate = 'until test -e connect; do sleep 0.02; done; exec "$@"'
    config["mcp"]["servers"]["lab"]["command"] = ["sh", "-c", gate, "sh", *MCP_SERVER]
    host = prepare(V2, limit(2), **config)
    host.server.start()
    host.turn(model.script())
    (host.project / "connect").touch()
    assert_mcp_calls_share_the_step(host.start(), model, probe, sidecar)


def test_a_subagent_counts_as_one_and_has_a_budget_of_its_own(line, start, model, probe, sidecar):
    child = model.script([line.shell(probe.command(name)) for name in ("in1", "in2")])
    calls = [line.subagent(child), line.shell(probe.command("after"))]
    start(line, limit(1)).turn(model.script(calls))
    assert (probe.ended, probe.peak()) == (["in1", "in2", "after"], 1)
    sidecar.await_empty()


def test_execute_counts_as_one_and_its_inner_calls_do_not_wait(line, start, model, probe, sidecar):
    inner = [probe.arguments(name, held=True) for name in ("in1", "in2", "in3")]
    code = f"await Promise.all({json.dumps(inner)}.map((a) => tools.lab.work(a)))"
    calls = [("execute", {"code": code}), line.shell(probe.command("after"))]
    turn = start(line, limit(1), **line.mcp(code_mode=True)).begin(model.script(calls))
    probe.await_count(3)
    sidecar.await_counts(leases=1, waiting=1)
    probe.let_go()
    turn.result()
    assert probe.peak("in") == 3
    assert probe.times("start")["after"] > max(end for _, end in probe.spans("in").values())
    sidecar.await_empty()
