"""Starting a sidecar, and failing to reach one, on the shim's link and on the Python client's."""

import os
import signal
import subprocess

import psutil
import pytest

from opencode_permits._rpc import bounds
from tests.harness.crowd import Crowd
from tests.harness.freeze import freeze
from tests.harness.sidecar import patience, time_to_restate
from tests.harness.slow_start import SlowStart
from tests.harness.wait import until

STARTING = "waiting for the sidecar to start"


@pytest.fixture
def slow(sidecar):
    return SlowStart(sidecar)


@pytest.mark.alone
@pytest.mark.slow
def test_sixty_runs_come_through_a_restart_in_order(running, probe):
    starts = SlowStart(running)
    starts.let_go()
    crowd = Crowd(running, probe, 60, limit=2)
    running.process.kill()
    running.await_counts(2, 60)
    assert set(crowd.finish()) == {0}
    assert (probe.peak(), crowd.kept_order(), len(starts.pids) < 4) == (2, True, True)


@pytest.mark.parametrize("stage", ["before the lock", "with the lock"])
@pytest.mark.slow
def test_a_slow_start_is_one_wait_for_its_starter_and_the_others(start, sidecar, stage):
    slow = SlowStart(sidecar, stage)
    starter = start(env=patience(1))
    starter.begin("a")
    until(lambda: slow.pids)
    other = start(env=patience(1))
    other.begin("b")
    run = sidecar.spawn("run", "--pool", "q", "true", env=patience(1))
    assert run.stderr.readline() == f"opencode-permits: {STARTING}\n"
    assert (starter.outcomes.get("a"), other.outcomes.get("b")) == (None, None)
    slow.let_go()
    sidecar.await_counts(waiting=1)
    assert until(lambda: starter.started + other.started) in (["a"], ["b"])
    assert (run.wait(20), len(slow.pids)) == (0, 1)


@pytest.mark.parametrize("start", ["ts"], indirect=True)
def test_opencode_is_shown_a_slow_start(start, slow):
    link = start()
    link.begin("a")
    until(lambda: link.lines == {"a": STARTING})
    slow.let_go()
    assert link.outcome("a") == "started"
    assert (link.notices, link.lines) == ([STARTING], {})


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_start_outlives_its_starter(start, slow, fault):
    starter = start()
    starter.begin("a")
    until(lambda: slow.pids)
    starter.process.send_signal(fault)
    other = start()
    other.begin("b")
    slow.let_go()
    assert other.outcome("b") == "started"


@pytest.mark.parametrize("left", ["", "1\n", "0\nan old complaint"])
def test_a_claim_that_leads_nowhere_blocks_nobody(start, sidecar, left):
    """Its starter died before the process was made, its pid is another's, or it failed long ago."""
    (sidecar.home / "starts").mkdir(parents=True)
    (sidecar.home / "starts/7").write_text(left)
    link = start(env=patience(3))
    link.begin("a")
    assert link.outcome("a") == "started"


def test_a_start_that_stops_making_progress_is_an_outage_that_stop_ends(start, sidecar):
    slow = SlowStart(sidecar, "with the lock")
    link = start(env=patience(1))
    link.begin("a")
    freeze(frozen := until(lambda: slow.busy))
    assert "no sidecar for 1 s: it did not start" in link.outcome("a")
    slow.let_go()
    sidecar.cli("stop", env=patience(0.5))
    assert until(lambda: not frozen.is_running())


def test_starts_that_keep_failing_are_an_outage_with_their_cause(start, sidecar):
    sidecar.home.mkdir()
    (sidecar.home / "overrides.json").write_text("{broken")
    links = [start(env=patience(2)) for _ in range(2)]
    for link in links:
        link.begin("a")
    assert ["overrides.json" in link.outcome("a") for link in links] == [True, True]


def test_a_timeout_during_a_slow_start_is_one_of_waiting(sidecar, slow):
    done = sidecar.cli("run", "--timeout", 0, "true", check=False)
    assert (done.returncode, f"timed out {STARTING}" in done.stderr) == (75, True)


def test_a_holder_is_waited_for_while_older_work_still_comes_back(sidecar):
    sidecar.home.mkdir()
    (sidecar.home / "busy").touch()
    sidecar.env |= time_to_restate(1.5)
    sidecar.start()
    client = sidecar.connect()
    client.ask("first in line", ticket=1)
    # Each timeout passes half a second, so these go on for longer than the shortest pause.
    for n in range(4):
        assert "error" in client.answer(client.ask(n, "q", ticket=2, timeoutMs=500))
    client.hold("late", held=True, ticket=0)
    assert [lease["label"] for lease in client.call("lease.list")["leases"]] == ["late"]


def test_new_work_does_not_lengthen_the_pause(sidecar):
    sidecar.home.mkdir()
    (sidecar.home / "busy").touch()
    sidecar.start()
    client = sidecar.connect()
    assert until(lambda: "result" in client.answer(client.ask("new", timeoutMs=100)), 20)


@pytest.mark.parametrize("start", ["ts"], indirect=True)
@pytest.mark.parametrize("cause", ["512 connections", "another network"])
@pytest.mark.slow
def test_a_sidecar_that_is_out_of_reach_is_not_called_stuck(start, sidecar, cause):
    if cause == "another network":
        apart = ["unshare", "--map-root-user", "--net", "sh", "-c"]
        if subprocess.run([*apart, "ip link set lo up"]).returncode:
            pytest.skip("network namespaces are not permitted here")
        script = 'ip link set lo up && exec "$0" serve'
        env = sidecar.env | {"PATH": os.environ["PATH"]}
        subprocess.Popen([*apart, script, sidecar.command], env=env, stderr=subprocess.DEVNULL)
        until(lambda: sidecar.endpoint)
    else:
        sidecar.start()
        for _ in range(bounds.CONNECTIONS):
            sidecar.connect()
    process = sidecar.process
    link = start(env=patience(1))
    link.begin("a")
    commands = [
        sidecar.spawn("run", "--timeout", 0, "true"),
        sidecar.spawn("run", "true", env=patience(1)),
        sidecar.spawn("doctor", env=patience(1)),
        sidecar.spawn("stop"),
    ]
    for said in [link.outcome("a"), *("".join(each.communicate()) for each in commands)]:
        assert cause in said
        assert "opencode-permits stop" not in said
    assert [each.returncode for each in commands] == [125, 125, 1, 1]
    assert process.status() != psutil.STATUS_ZOMBIE
