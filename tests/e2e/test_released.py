"""The clients of release 0.1.0, taken from git history, against this sidecar.

An opencode that was open during an upgrade keeps its old plugin, and a waiting `run` its old code.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from opencode_permits import __version__
from tests.harness.wait import until

RELEASE = "3172b2b"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    git = ["git", "-C", Path(__file__).parents[2]]
    if subprocess.run([*git, "cat-file", "-e", RELEASE], capture_output=True).returncode:
        pytest.skip(f"the released commit {RELEASE} is not in this clone")
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.check_output([*git, "archive", RELEASE, "plugin-js", "python"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def replace_sidecar(sidecar):
    """Kills it, and returns once a client has started another and that one grants again."""
    old = sidecar.endpoint
    sidecar.process.kill()
    until(lambda: sidecar.endpoint != old)
    assert sidecar.endpoint["version"] == __version__
    client = sidecar.connect()
    client.hold("granted when the pause is over", "other")
    client.call("lease.release", id="granted when the pause is over")


def used(sidecar):
    """The permits in use, by the first part of each pool's name."""
    return {pool["name"].split(":")[0]: pool["used"] for pool in sidecar.listing()["pools"]}


@pytest.mark.main
def test_the_released_plugin(line, released, prepare, model, probe, sidecar):
    options = {
        "tool": {"concurrency": 3},
        "pools": {"builds": {"concurrency": 1, "commands": ["* build-*"]}},
        "subagent": {"concurrency": 1},
        "models": {"fake": {"concurrency": 1}},
        "precache": {"files": ["notes.md", "missing.md"]},
        "sidecar": {"command": str(sidecar.command)},
    }
    key, entry = line.entry(str(released / "plugin-js"), options)
    permission = {"bash": {"*": "allow", "echo *": "ask"}}
    host = prepare(line, None, env={}, permission=permission, **{key: [entry]})
    (host.project / "notes.md").write_text("THE NOTES")
    permits_of_requests = []

    def serve(exchange):
        permits_of_requests.append(used(sidecar).get("requests"))
        exchange.usage |= {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 600}}
        model.follow_script(exchange)

    model.serve = serve
    children = [model.script(probe.held_calls(line, [f"child-{n}"])) for n in "ab"]
    prompt = model.script(
        probe.held_calls(line, [f"step-{n}" for n in "abcd"]),
        probe.held_calls(line, [f"build-{n}" for n in "abc"]),
        [line.shell("echo hi")],
        [line.subagent(child) for child in children],
    )
    turn = host.start().begin(prompt)

    # The step limit holds the fourth call back.
    probe.await_count(3)
    sidecar.await_counts(waiting=1)
    probe.let_go(*(f"step-{n}" for n in "abcd"))

    # One build runs. Its lease is revoked, so a new sidecar hears only of the other two.
    probe.await_count(5)
    leases = sidecar.await_counts(waiting=2)["leases"]
    [build] = [lease for lease in leases if "builds" in json.dumps(lease["pools"])]
    sidecar.connect().call("lease.revoke", key=build["key"])
    probe.await_count(6)
    replace_sidecar(sidecar)
    sidecar.await_counts(waiting=1)
    assert (used(sidecar)["builds"], len(probe.started)) == (1, 6)
    probe.let_go(*(f"build-{n}" for n in "abc"))

    # A change to a running call reaches the sidecar.
    asked = host.await_prompt(turn.session)
    until(lambda: "permission prompt" in [lease["note"] for lease in sidecar.listing()["leases"]])
    host.reply(turn.session, asked, "once")

    # The second subagent waits for the first one's slot.
    probe.await_count(8)
    sidecar.await_counts(waiting=1)
    probe.let_go()
    turn.result()

    assert len(probe.ended) == 9
    assert (probe.peak("step"), probe.peak("child")) == (3, 1)
    assert not [said for said in model.results(prompt) if "opencode-permits:" in said]
    assert permits_of_requests == [1] * 9
    assert all("THE NOTES" in exchange.raw for exchange in model.exchanges)
    assert "leaves out missing.md" in (sidecar.home / "last-warning.json").read_text()
    sidecar.await_empty()
    [cache] = sidecar.connect().call("lease.stats")["cache"]
    assert cache["cachedTokens"] / cache["promptTokens"] == 0.6


def test_the_released_run(released, probe, sidecar):
    # PYTHONPATH would reach the sidecar that `run` starts, and make that the released one too.
    code = f"""import sys; sys.path.insert(0, {str(released / "python")!r})
import opencode_permits._cli
assert opencode_permits.__version__ == "0.1.0"
opencode_permits._cli.main()"""

    def run(name):
        argv = [sys.executable, "-c", code, "run", "--pool", "p", *probe.argv(name, held=True)]
        streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        return subprocess.Popen(argv, env=sidecar.env, cwd=sidecar.folder, text=True, **streams)

    first = run("a")
    probe.await_started("a")
    second = run("b")
    assert "number 1 in line" in second.stderr.readline()
    replace_sidecar(sidecar)
    sidecar.await_counts(leases=1, waiting=1)
    probe.let_go()
    assert (first.wait(), second.wait()) == (0, 0)
    assert (probe.ended, probe.peak()) == (["a", "b"], 1)
    sidecar.await_empty()
