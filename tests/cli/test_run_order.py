"""`run --priority` and `--label`."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.wait import until

RELEASE = "3172b2b"


def test_a_higher_priority_goes_first_and_equals_in_the_order_of_arrival(running, probe):
    holder = running.connect()
    holder.hold("holder")
    flags = {"a": ["--priority", "low"], "b": [], "c": ["--priority", "high"], "d": []}
    runs = []
    for name, more in flags.items():
        argv = "run", "--pool", "p", "--label", f"job {name}", *more, "--", *probe.argv(name, 0)
        runs.append(running.spawn(*argv))
        waiting = running.await_counts(waiting=len(runs))["waiting"]
    assert [waiter["label"] for waiter in waiting] == ["job c", "job b", "job d", "job a"]
    holder.call("lease.release", id="holder")
    assert [run.wait() for run in runs] == [0] * 4
    assert probe.started == list("cbda")


def test_an_unknown_priority_is_a_usage_error(sidecar):
    done = sidecar.cli("run", "--priority", "urgent", "--", "true", check=False)
    assert (done.returncode, "'high', 'normal', 'low'" in done.stderr) == (2, True)


def test_the_released_sidecar_serves_a_run_without_its_priority(sidecar, tmp_path):
    git = ["git", "-C", Path(__file__).parents[2]]
    archive = subprocess.run([*git, "archive", RELEASE, "python"], capture_output=True)
    if archive.returncode:
        pytest.skip(f"the released commit {RELEASE} is not in this clone")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    env = sidecar.env | {"PYTHONPATH": str(tmp_path / "python")}
    argv = [sys.executable, "-m", "opencode_permits", "serve"]
    subprocess.Popen(argv, env=env, cwd=tmp_path, stderr=subprocess.DEVNULL)
    until(lambda: sidecar.endpoint)
    # With a limit given, it need not read a config, for which that release had another library.
    done = sidecar.cli("run", "--limit", 1, "--priority", "high", "--", "echo", "ran")
    assert done.stdout == "ran\n"
    assert sidecar.endpoint["version"] == "0.1.0"
