"""The sidecar dies, stalls, is replaced or cannot be had, under real hosts."""

import json
import shutil
import socket
import sys
import time
from pathlib import Path

import pytest

from tests.harness.hosts import V1, V2, plugin_path
from tests.harness.options import BARE
from tests.harness.sidecar import patience
from tests.harness.wait import until

ALL = {"pools": {"all": {"concurrency": 2, "commands": ["*"]}}}
ONE = {"tool": {"concurrency": 1}}


def runs_a_call(host, model):
    prompt = model.script([host.shell("echo ran")])
    host.turn(prompt)
    return model.results(prompt)[0].startswith("ran")


def await_refusal(host, model, probe, text):
    """Takes turns until a call fails with `text`, and returns the whole message.

    With a short patience, the first calls can fail before the cause of the outage is known.
    """

    def refusal():
        prompt = model.script([host.shell(probe.command("refused"))])
        host.turn(prompt)
        [said] = model.results(prompt)
        assert probe.started == []
        return text in said and said

    return until(refusal, what=lambda: model.exchanges[-1].body["messages"][-1])


def newer_shim(sidecar, folder):
    """Config that lists a copy of the shim which claims to be a later release."""
    shutil.copytree(plugin_path(sidecar.command), folder)
    manifest = json.loads((folder / "package.json").read_text())
    (folder / "package.json").write_text(json.dumps(manifest | {"version": "99.0.0"}))
    options = ONE | {"sidecar": {"command": str(sidecar.command)}}
    return {"plugins": [V2.entry(str(folder), options)[1]]}


@pytest.mark.parametrize("fault", ["killed", "stopped", "upgraded", "state folder removed"])
def test_losing_the_sidecar_mid_burst(start, model, probe, sidecar, tmp_path, fault):
    first, second = start(V2, ALL), start(V1, ALL)
    prompts = model.script(probe.held_calls(V2, "abcd")), model.script(probe.held_calls(V1, "efg"))
    turns = [first.begin(prompts[0])]
    sidecar.await_counts(waiting=2)
    turns.append(second.begin(prompts[1]))
    sidecar.await_counts(waiting=5)

    old = sidecar.endpoint
    if fault == "killed":
        sidecar.process.kill()
    elif fault == "stopped":
        sidecar.cli("stop")
    elif fault == "upgraded":
        start(V2, None, **newer_shim(sidecar, tmp_path / "newer")).turn(model.script())
    else:
        shutil.rmtree(sidecar.home)
    until(lambda: sidecar.endpoint not in (None, old))
    sidecar.await_counts(waiting=5)

    for finished, name in enumerate("abcdefg", 1):
        probe.let_go(name)
        probe.await_count(min(finished + 2, 7))
    for turn in turns:
        turn.result()
    assert probe.peak() == 2
    assert sorted(probe.started[:2]) + probe.started[2:] == list("abcdefg")
    assert not any("opencode-permits" in said for p in prompts for said in model.results(p))
    sidecar.await_empty()


def test_subagents_are_counted_again_by_a_new_sidecar(line, start, model, probe, sidecar):
    children = [line.subagent(model.script(probe.held_calls(line, [name]))) for name in "abc"]
    turn = start(line, {"subagent": {"concurrency": 1}}).begin(model.script(children))
    probe.await_count(1)
    sidecar.await_counts(waiting=2)
    sidecar.process.kill()
    until(lambda: sidecar.listing())
    sidecar.connect().hold("granted once the new sidecar has ended its recovery pause")
    sidecar.await_counts(waiting=2)
    probe.let_go()
    turn.result()
    assert (len(probe.ended), probe.peak()) == (3, 1)


@pytest.mark.parametrize("host_too", [False, True], ids=["sidecar stalls", "laptop sleeps"])
def test_a_stall_beyond_the_ttl_costs_no_lease(start, model, probe, sidecar, host_too):
    host = start(V2, ONE | {"lease": {"ttlMs": 1000}})
    turn = host.begin(model.script(probe.held_calls(V2, "ab")))
    sidecar.await_counts(leases=1, waiting=1)
    asleep = [sidecar.process] + [host.server.process] * host_too
    for process in asleep:
        process.suspend()
    time.sleep(3)  # the fault itself
    for process in asleep:
        process.resume()
    sidecar.await_counts(leases=1, waiting=1)
    probe.let_go()
    turn.result()
    assert (probe.ended, probe.peak()) == (["a", "b"], 1)
    sidecar.await_empty()


def test_a_stale_or_corrupt_endpoint_is_replaced(start, model, probe, sidecar):
    host = start(V2, ONE)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        # The pid is alive, but is no sidecar's.
        stale = {"token": "t", "pid": host.server.process.pid, "version": "0.1.0"}
        urls = "ws://127.0.0.1:1", f"ws://127.0.0.1:{mute.getsockname()[1]}"
        texts = ['{"url": "ws://12', "null", *(json.dumps(stale | {"url": url}) for url in urls)]
        for n, text in enumerate(texts):
            sidecar.cli("stop")
            sidecar.home.mkdir(exist_ok=True)
            (sidecar.home / "sidecar.json").write_text(text)
            host.turn(model.script([V2.shell(probe.command(f"{n}{name}")) for name in "ab"]))
    assert (len(probe.ended), probe.peak()) == (8, 1)


def test_with_an_unusable_state_folder_calls_fail_until_it_is_mended(
    line, start, model, probe, sidecar
):
    blocker = sidecar.folder / f"not-a-folder-{line.line}"
    blocker.touch()
    host = start(line, ONE, env=patience(2) | {"OPENCODE_PERMITS_HOME": str(blocker / "state")})
    said = await_refusal(host, model, probe, f"cannot use the state folder {blocker}")
    assert "set OPENCODE_PERMITS_HOME" in said

    blocker.unlink()
    until(lambda: (blocker / "state/sidecar.json").exists())
    until(lambda: host.turn(model.script([line.shell(probe.command("a"))])) and probe.started)
    assert probe.started == ["a"]


def test_with_no_limit_of_ones_own_a_sidecar_that_cannot_start_costs_one_warning(
    line, start, model, probe, sidecar
):
    blocker = sidecar.folder / f"no-folder-{line.line}"
    blocker.touch()
    # With this much patience, a turn that waited for an outage to be declared would not end.
    host = start(line, BARE, env=patience(1000) | {"OPENCODE_PERMITS_HOME": str(blocker / "state")})
    for name in "ab":
        host.turn(model.script([line.shell(probe.command(name, 0))]))
    assert probe.ended == ["a", "b"]
    warning = "running without limits: no sidecar: cannot use the state folder"
    assert host.server.log.read_text().count(warning) == 1


def test_allow_runs_with_a_warning_and_limits_return(start, model, probe, sidecar, tmp_path):
    command = tmp_path / "not-yet-installed"
    options = ONE | {"sidecar": {"command": str(command), "onUnavailable": "allow"}}
    host = start(V2, options, env=patience(3))
    turn = host.begin(model.script(probe.held_calls(V2, "ab"), probe.held_calls(V2, ["c1", "c2"])))
    probe.await_started("a", "b")
    assert (
        f"running without limits: no sidecar: cannot start {command}" in host.server.log.read_text()
    )

    command.symlink_to(sidecar.command)
    sidecar.await_counts(leases=2)
    probe.let_go("a", "b")
    sidecar.await_counts(leases=1, waiting=1)
    probe.let_go()
    turn.result()
    assert probe.peak("c") == 1


def test_a_sidecar_that_never_answers_fails_waiters_and_can_be_stopped(
    start, model, probe, sidecar
):
    host = start(V2, ONE, env=patience(2))
    until(lambda: runs_a_call(host, model))
    sidecar.process.suspend()
    await_refusal(host, model, probe, "it does not answer. Run `opencode-permits stop`")
    sidecar.cli("stop")
    until(lambda: host.turn(model.script([V2.shell(probe.command("a"))])) and probe.started)
    assert probe.started == ["a"]


@pytest.mark.alone
def test_ten_hosts_starting_at_once_get_one_sidecar_that_outlives_them(
    prepare, model, probe, sidecar
):
    options = {"pools": {"all": {"concurrency": 1, "commands": ["*"]}}}
    hosts = [prepare(V2, options, env={}) for _ in range(10)]
    runs = [h.run(model.script([V2.shell(probe.command(str(n)))])) for n, h in enumerate(hosts)]
    outputs = [run.communicate()[0] for run in runs]
    assert (len(probe.ended), probe.peak()) == (10, 1), outputs
    assert [entry["event"] for entry in sidecar.log()] == ["listening"]
    sidecar.await_empty()


def test_nothing_private_reaches_the_log_or_crosses_without_need(start, model, probe, sidecar):
    frames = sidecar.folder / "frames"
    spy = [sys.executable, str(Path(__file__).with_name("spy.py")), str(frames)]
    options = ONE | {"sidecar": {"command": spy}, "models": {"fake": {"tokens": 100_000}}}
    host = start(V2, options, env={})
    command = f"echo SECRET-ARGUMENT; {probe.command('a', held=True)}"
    host.begin(model.script([V2.shell(command)]) + " SECRET-PROMPT")
    probe.await_started("a")
    host.server.close()
    until(lambda: "reclaimed" in [entry["event"] for entry in sidecar.log()])
    assert '"tool":"shell"' in frames.read_text()
    assert "SECRET" not in frames.read_text()
    log = (sidecar.home / "sidecar.log").read_text()
    assert "SECRET" not in log
    assert sidecar.endpoint["token"] not in log
