"""The clients of the last release, taken from git history, against this sidecar, and the reverse.

An opencode that was open during an upgrade keeps its old plugin, and a waiting `run` its old code.
"""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from opencode_permits import __version__
from tests.harness.hosts import V2
from tests.harness.sidecar import patience
from tests.harness.wait import until

RELEASE = "ea54f39"

pytestmark = pytest.mark.own_state_folder


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    git = ["git", "-C", Path(__file__).parents[2]]
    if subprocess.run([*git, "cat-file", "-e", RELEASE], capture_output=True).returncode:
        pytest.skip(f"the released commit {RELEASE} is not in this clone")
    folder = tmp_path_factory.mktemp("released")
    archive = subprocess.check_output([*git, "archive", RELEASE, "plugin-js", "python"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def released_command(released):
    # PYTHONPATH would reach the sidecar that a client starts, and make that the released one too.
    code = f"""import sys; sys.path.insert(0, {str(released / "python")!r})
import opencode_permits._cli
assert opencode_permits.__version__ == "0.2.0"
opencode_permits._cli.main()"""
    return [sys.executable, "-c", code]


def start_released_sidecar(released, sidecar):
    argv = [*released_command(released), "serve"]
    subprocess.Popen(argv, env=sidecar.env, cwd=sidecar.folder, stderr=subprocess.DEVNULL)
    assert until(lambda: sidecar.endpoint)["version"] == "0.2.0"


def test_the_released_plugin_is_told_to_restart(line, released, prepare, model, probe, sidecar):
    start_released_sidecar(released, sidecar)
    options = {
        "pools": {"p": {"concurrency": 1, "commands": ["*"]}},
        "sidecar": {"command": str(sidecar.command), "onUnavailable": "allow"},
    }
    key, entry = line.entry(str(released / "plugin-js"), options)
    # With this much patience, nothing below can be the work of an outage.
    host = prepare(line, None, env=patience(600), **{key: [entry]}).start()
    turn = host.begin(model.script(probe.held_calls(line, "ab")))
    sidecar.await_counts(waiting=1)
    [running] = until(lambda: probe.started)

    sidecar.process.kill()
    until(lambda: (sidecar.endpoint or {}).get("version") == __version__)
    until(lambda: sidecar.listing()["leases"] and not sidecar.listing()["waiting"])
    # The running call is still counted.
    other = sidecar.connect()
    asked = other.ask("other")
    sidecar.await_counts(waiting=1)
    probe.let_go()
    assert "result" in other.answer(asked)
    other.call("lease.release", id="other")
    with suppress(AssertionError):
        turn.result(30)
    assert probe.started == probe.ended == [running]
    sidecar.await_empty()

    once = host.run(model.script(probe.held_calls(line, "c")))
    assert "Restart opencode" in once.communicate(timeout=60)[0]
    assert probe.started == [running]


@pytest.mark.parametrize("command", ["present", "released"])
def test_this_plugin_meets_the_released_sidecar(command, released, prepare, model, sidecar):
    start_released_sidecar(released, sidecar)
    options = {"models": {"fake": {"concurrency": 1}}}
    if command == "released":
        options["sidecar"] = {"command": released_command(released), "onUnavailable": "allow"}
    once = prepare(V2, options, env=patience(600)).run(model.script())
    said = once.communicate(timeout=60)[0]
    if command == "released":
        assert ("restart opencode" in said, model.exchanges) == (True, []), said
    else:
        assert (once.returncode, sidecar.endpoint["version"]) == (0, __version__), said


@pytest.mark.parametrize("older", ["run", "sidecar"])
@pytest.mark.parametrize("limit", [["--limit", "1"], []], ids=["given", "from the config"])
def test_run_across_releases_works_or_says_why_not(older, limit, released, probe, sidecar):
    if older == "run":
        sidecar.start()
    else:
        start_released_sidecar(released, sidecar)
    command = released_command(released) if older == "run" else [sidecar.command]
    argv = [*command, "run", "--pool", "p", "--priority", "high", *limit, *probe.argv("a", 0)]
    env = sidecar.env | patience(600)
    done = subprocess.run(argv, env=env, cwd=sidecar.folder, capture_output=True, timeout=30)
    if limit:
        assert (done.returncode, probe.ended) == (0, ["a"]), done.stderr
    else:
        assert (done.returncode, probe.ended) == (125, [])
        assert b"different builds" in done.stderr
    sidecar.await_empty()
