"""Real opencode under `opencode-permits run` and the Python client."""

import json
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.harness.binaries import opencode
from tests.harness.hosts import V2
from tests.harness.wait import until

EXAMPLE = Path(__file__).parents[2] / "docs/examples/service.py"


@pytest.mark.alone
def test_fifteen_runs_at_a_limit_of_three(prepare, model, probe, sidecar):
    prompts = [model.script([V2.shell(probe.command(str(n), held=True))]) for n in range(15)]
    wrapper = sidecar.command, "run", "--limit", "3", "--"
    runs = [prepare(V2, None, env={}).run(prompt, *wrapper) for prompt in prompts]
    until(lambda: len(probe.started) == 3, 90)
    sidecar.await_counts(3, 12)
    assert sum(bool([c for c in run.children() if c.name() == "opencode"]) for run in runs) == 3
    probe.let_go()
    assert [run.communicate()[0] and run.returncode for run in runs] == [0] * 15
    assert (len(probe.ended), probe.peak()) == (15, 3)


def test_the_system_prompt_is_in_the_system_message_only(line, prepare, model, sidecar):
    host = prepare(line, None, env={}, instructions=["house.md"])
    (host.project / "house.md").write_text("HOUSE-RULE")
    text = "BE-BRIEF {env:HOME} $(id) é"
    prompt = model.script()
    run = host.run(prompt, sidecar.command, "run", "--system-prompt", text, "--")
    output = run.communicate()[0]
    assert run.returncode == 0, output
    system, *rest = model.of(prompt)[0].body["messages"]
    assert system["role"] == "system"
    assert text in system["content"]
    assert "HOUSE-RULE" in system["content"]
    assert "BE-BRIEF" not in json.dumps(rest)


def test_v2s_shared_service_is_refused_with_the_fix(prepare, sidecar):
    host = prepare(V2, {"pools": {"builds": {"concurrency": 1, "commands": ["make"]}}})
    for flags in (("--system-prompt", "x"), ("--pool", "builds")):
        done = sidecar.cli(
            "run", *flags, "--", opencode("v2"), "run", "hi", cwd=host.project, check=False
        )
        assert (done.returncode, "add --standalone" in done.stderr) == (125, True)


def test_an_agent_builds_under_the_permit_that_it_was_started_with(
    line, prepare, model, probe, sidecar
):
    host = prepare(line, {"pools": {"builds": {"concurrency": 2, "commands": ["*"]}}}, env={})
    prompt = model.script([line.shell(probe.command(name)) for name in "abc"])
    output = host.run(
        prompt, sidecar.command, "run", "--pool", "builds", "--limit", "1", "--"
    ).communicate()[0]
    assert (len(probe.ended), probe.peak()) == (3, 1), output


def test_such_an_agent_is_not_stuck_behind_those_who_wait_for_it(prepare, model, probe, sidecar):
    """The other subagent has the only slot and a seat in `shells`, and waits for `builds`."""
    pools = {
        "builds": {"concurrency": 1, "commands": ["*"]},
        "shells": {"concurrency": 1, "tools": ["shell"]},
    }
    options = {"subagent": {"concurrency": 1}, "pools": pools}
    go = threading.Event()

    def child(name):
        return [V2.subagent(model.script([V2.shell(probe.command(name))]))]

    prompt = model.script(lambda exchange: go.wait(60) and exchange.answer(child("wrapped")))
    run = prepare(V2, options, env={}).run(prompt, sidecar.command, "run", "--pool", "builds", "--")
    until(lambda: model.of(prompt), 60)
    other = prepare(V2, options).start().begin(model.script(child("other")))
    sidecar.await_counts(waiting=1)
    go.set()
    run.communicate(timeout=60)
    other.result()
    assert (probe.ended, probe.peak()) == (["wrapped", "other"], 1)
    sidecar.await_empty()


def test_a_call_that_starts_a_turn_and_a_turn_that_wants_its_pool(
    line, prepare, model, probe, sidecar
):
    options = {"pools": {"builds": {"concurrency": 1, "commands": ["*"]}}}
    turn_of_one, go = [sidecar.command, "run", "--limit", "1", "--"], threading.Event()
    build = [V2.shell(probe.command("agent"))]
    prompt = model.script(lambda exchange: go.wait(60) and exchange.answer(build))
    run = prepare(V2, options, env={}).run(prompt, *turn_of_one)
    until(lambda: model.of(prompt), 60)
    nested = shlex.join([*map(str, turn_of_one), *probe.argv("nested")])
    caller = model.script([line.shell(nested)])
    turn = prepare(line, options).start().begin(caller)
    sidecar.await_counts(waiting=1)
    go.set()
    run.communicate(timeout=60)
    turn.result()
    # The agent's call was the last to wait, so it is the one to fail.
    assert "in a deadlock: shell in ses_" in model.results(prompt)[0]
    assert "waits for pool turn:machine, held by opencode run" in model.results(prompt)[0]
    assert probe.ended == ["nested"]
    sidecar.await_empty()


def test_the_documented_service(prepare, model, sidecar):
    host = prepare(V2, {"turn": {"concurrency": 1}}, env={})
    go = threading.Event()
    prompts = [
        model.script(lambda e, n=n: go.wait(60) and e.answer(f"answer {n}")) for n in range(2)
    ]
    path = f"{opencode('v2').parent}:{sidecar.env['PATH']}"
    env = host.server.env | {"PATH": path, "PWD": str(host.project)}
    service = subprocess.Popen(
        [sys.executable, EXAMPLE, *prompts],
        cwd=host.project,
        env=env,
        stdout=subprocess.PIPE,
        text=True,
    )
    sidecar.await_counts(1, 1)
    go.set()
    assert service.communicate()[0].split() == ["answer", "0", "answer", "1"]
    assert "Answer in one line." in model.of(prompts[0])[0].body["messages"][0]["content"]
