"""Every way that a call can end frees its permit. The limit is 1 and the TTL ten minutes, so a
permit that only the TTL would free stops the call behind it."""

import json

import pytest

from tests.harness.hosts import V1, V2, plugin, provider
from tests.harness.wait import until

ONE = {"tool": {"concurrency": 1}, "lease": {"ttlMs": 600_000}}


@pytest.fixture
def then_next(model, probe, sidecar):
    """Takes a turn of `calls` and one more, which must run."""

    def take_turn(host, *calls, meanwhile=lambda session: None):
        prompt = model.script([*calls, host.shell(probe.command("next"))])
        turn = host.begin(prompt)
        meanwhile(turn.session)
        turn.result(30)
        assert "next" in probe.ended
        sidecar.await_empty()
        return prompt

    return take_turn


@pytest.mark.main
def test_failed_denied_unknown_and_malformed_calls(line, start, then_next, model):
    host = start(line, ONE, permission={"bash": {"*": "allow", "rm *": "deny"}}, **line.mcp(False))
    calls = [
        line.shell("exit 3"),
        line.read(host.project / "missing.txt"),
        line.shell("rm nothing"),
        ("no_such_tool", {}),
        (line.shell_tool, {"no": "command"}),
        ("lab_fail", {}),
    ]
    assert len(model.results(then_next(host, *calls))) == 7


@pytest.mark.parametrize("reply", [{}, {"message": "not that"}], ids=["plain", "with a message"])
def test_a_rejected_prompt(line, start, then_next, sidecar, reply):
    host = start(line, ONE, permission={"bash": {"*": "allow", "echo *": "ask"}})

    def reject(session):
        asked = host.await_prompt(session)
        sidecar.await_counts(leases=1, waiting=1)
        until(lambda: sidecar.listing()["leases"][0]["note"] == "permission prompt")
        host.reply(session, asked, "reject", **reply)

    then_next(host, line.shell("echo hi"), meanwhile=reject)


def test_a_prompt_rejected_inside_execute(line, start, then_next, probe, sidecar):
    host = start(line, ONE, permission={"lab_work": "ask"}, **line.mcp(code_mode=True))

    def reject(session):
        asked = host.await_prompt(session)
        sidecar.await_counts(leases=1, waiting=1)
        host.reply(session, asked, "reject")

    code = f"await tools.lab.work({json.dumps(probe.arguments('inner'))})"
    then_next(host, ("execute", {"code": code}), meanwhile=reject)
    assert probe.started == ["next"]


def test_inner_calls_that_fail_or_are_not_awaited(line, start, then_next, probe):
    pools = {"lab": {"concurrency": 1, "tools": ["lab_*"]}}
    host = start(line, ONE | {"pools": pools}, **line.mcp(code_mode=True))
    first, stray = json.dumps(probe.arguments("first")), json.dumps(probe.arguments("stray", 1))
    code = f"""
        try {{ await tools.lab.fail({{}}) }} catch {{}}
        await tools.lab.work({first})
        tools.lab.work({stray}); tools.lab.work({stray})
        return 1"""
    then_next(host, ("execute", {"code": code}), ("execute", {"code": "throw new Error('no')"}))
    assert "first" in probe.ended


def test_a_dismissed_question(start, then_next):
    host = start(V2, ONE)
    choices = [{"label": "a", "description": "a"}, {"label": "b", "description": "b"}]
    questions = [{"question": "Which?", "header": "Which", "options": choices}]

    def dismiss(session):
        forms = f"/api/session/{session}/form"
        form = until(lambda: host.http("GET", forms)["data"])[0]
        host.http("DELETE", f"{forms}/{form['id']}")

    then_next(host, ("question", {"questions": questions}), meanwhile=dismiss)


def test_another_plugins_before_hook_throws(line, start, then_next, model, tmp_path):
    source = """
        async setup(ctx) { await ctx.tool?.hook("execute.before", refuse) },
        server: async () => ({ "tool.execute.before": async (call) => refuse(call) }),
    }
    function refuse({ tool }) {
        if (tool === "read" || tool === "execute") throw new Error("refused by policy")"""
    host = start(line, ONE, **plugin(tmp_path, line, source))
    prompt = then_next(host, line.read("opencode.json"), ("execute", {"code": "1"}))
    assert "refused by policy" in model.results(prompt)[0]


def test_one_call_id_used_twice_in_a_response(start, then_next, probe):
    host = start(V1, ONE)
    twice = [(*V1.shell(probe.command(name)), "same") for name in ("a", "b")]
    then_next(host, *twice, (*V1.read(host.project / "missing.txt"), "same"))
    assert (probe.ended, probe.peak()) == (["a", "b", "next"], 1)


def test_call_ids_repeat_across_steps(line, start, model, probe, sidecar):
    steps = [[line.shell(probe.command(f"{step}{n}")) for n in range(2)] for step in "abc"]
    start(line, ONE).turn(model.script(*steps))
    assert (len(probe.ended), probe.peak()) == (6, 1)
    sidecar.await_empty()


def test_a_deleted_session(line, start, model, probe, sidecar):
    host = start(line, ONE)
    turn = host.begin(model.script([line.shell(probe.command(n, held=True)) for n in "abc"]))
    probe.await_started("a")
    sidecar.await_counts(leases=1, waiting=2)
    host.delete(turn.session)
    sidecar.await_counts(waiting=0)
    probe.let_go()
    sidecar.await_empty()
    assert probe.started == ["a"]


def test_a_stream_that_breaks_with_calls_running_and_queued(line, start, model, probe, sidecar):
    def break_once(exchange):
        if probe.started:
            return exchange.answer([line.shell(probe.command(name)) for name in ("x", "y")])
        exchange.calls([line.shell(probe.command(name, held=True)) for name in "abc"])
        probe.await_started("a")
        sidecar.await_counts(leases=1, waiting=2)
        exchange.event("error", error={"type": "overloaded_error", "message": "Overloaded"})
        return probe.let_go()

    # In Anthropic's protocol a call starts as soon as it has streamed in.
    host = start(line, ONE, provider={"fake": provider(model.url, "@ai-sdk/anthropic")})
    session = host.turn(model.script(break_once))
    sidecar.await_empty()
    host.turn(model.script([line.shell(probe.command("next"))]), session)
    assert "next" in probe.ended
    assert probe.peak() == 1
