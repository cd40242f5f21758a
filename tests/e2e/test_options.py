"""Options as opencode loads them, and edits them under running work."""

import pytest

from tests.harness.hosts import V2, plugin_path
from tests.harness.wait import until


@pytest.mark.parametrize(
    ("tool", "message"),
    [
        ({"concurrency": -1}, "tool.concurrency is -1: use a whole number"),
        # v1 retries an error that has "500" in it, for over a minute if it is left to.
        ({"concurrency": -500}, "tool.concurrency is -500: use a whole number"),
        ({"concurency": 3}, "tool.concurency is 3: no such option; did you mean"),
    ],
)
def test_a_bad_option_fails_the_turn_and_runs_nothing(line, start, model, probe, tool, message):
    host = start(line, {"tool": tool})
    turn = host.begin(model.script([line.shell(probe.command("a"))]))
    turn.exception(50)
    assert message in host.transcript(turn.session)
    assert (model.exchanges, probe.started) == ([], [])


def test_opencode_run_prints_the_fault(line, prepare, model):
    run = prepare(line, {"tool": {"concurrency": True}}, env={}).run(model.script())
    assert "tool.concurrency is true: use a whole number" in run.communicate()[0]
    assert model.exchanges == []


@pytest.mark.main
def test_an_edit_reaches_calls_that_are_already_queued(start, model, probe, sidecar):
    host = start(V2, {"tool": {"concurrency": 1}})
    turn = host.begin(model.script(probe.held_calls(V2, "abcde")))
    sidecar.await_counts(leases=1, waiting=4)
    host.configure({"tool": {"concurrency": 3}})
    probe.await_started(*"abc")
    host.configure({"tool": {"concurrency": 1}})
    until(lambda: sidecar.listing()["pools"][0]["limit"] == 1)
    probe.let_go()
    turn.result()
    spans = probe.spans()
    assert probe.peak() == 3
    assert max(spans[name][1] for name in "abc") < spans["d"][0] < spans["d"][1] < spans["e"][0]
    sidecar.await_empty()


def test_a_bad_edit_keeps_the_last_valid_options_and_warns(start, model, probe, sidecar):
    host = start(V2, {"tool": {"concurrency": 1}})
    session = host.turn(model.script())
    host.configure({"tool": {"concurrency": 2.5}})
    warning = "keeping the last valid options, because tool.concurrency is 2.5"
    until(lambda: warning in host.server.log.read_text())
    sidecar.cli("stop")  # they must outlast the sidecar that accepted them
    host.turn(model.script([V2.shell(probe.command(name)) for name in "abc"]), session)
    assert (len(probe.ended), probe.peak()) == (3, 1)


def test_a_reload_with_calls_running_and_queued(start, model, probe, sidecar):
    pools = {"bg": {"concurrency": 1, "commands": ["* server *"]}}
    host = start(V2, {"tool": {"concurrency": 2}, "pools": pools}, env={})
    server = V2.shell(probe.command("server", held=True), background=True)
    calls = [*probe.held_calls(V2, ["c1", "c2", "c3"]), ("execute", {"code": "1"})]
    turn = host.begin(model.script([server], calls, probe.held_calls(V2, ["c4", "c5", "c6"])))
    sidecar.await_counts(leases=3, waiting=2)
    host.http("POST", "/api/location/reload")
    probe.let_go()
    turn.result()
    assert probe.peak("c") == 2
    assert {"c1", "c2", "c4", "c5", "c6"} < set(probe.ended)
    # opencode itself refuses what the old instance had not begun, and tells the model so.
    assert "the location shut down" in model.exchanges[-1].raw
    sidecar.await_empty()


def test_unlisting_the_plugin_leaves_nothing_behind(start, model, probe, sidecar):
    host = start(V2, {"pools": {"all": {"concurrency": 2, "commands": ["*"]}}})
    server = V2.shell(probe.command("server", held=True), background=True)
    turn = host.begin(model.script([server], probe.held_calls(V2, "ab")))
    probe.await_started("server", "a")
    host.configure(None)
    probe.await_started("b")
    probe.let_go()
    turn.result()
    sidecar.await_empty()


def test_a_host_that_lacks_a_hook_fails_turns_and_names_the_version(
    prepare, model, sidecar, tmp_path
):
    # No release that the registry has lacks one, so the real host's context is passed on without.
    (tmp_path / "package.json").write_text('{"type": "module", "exports": "./index.js"}')
    (tmp_path / "index.js").write_text(f"""
        import plugin from "{plugin_path(sidecar.command)}/index.ts"
        const setup = (ctx) => plugin.setup({{ ...ctx, tool: {{ hook: ctx.tool.hook }} }})
        export default {{ id: "older", setup }}""")
    host = prepare(V2, None, plugins=[{"package": str(tmp_path)}]).start()
    assert "needs opencode 2.1.2 or later" in host.transcript(host.turn(model.script()))
    assert model.exchanges == []
