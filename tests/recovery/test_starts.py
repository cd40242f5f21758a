"""Starting a sidecar, and failing to reach one, on the shim's link and on the Python client's."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from opencode_permits._rpc import bounds
from tests.harness.crowd import Crowd
from tests.harness.freeze import freeze
from tests.harness.sidecar import patience, recovery_pause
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
    assert (run.wait(20), [entry["event"] for entry in sidecar.log()]) == (0, ["listening"])
    # Each shim runs a `serve` of its own. A Python client runs none beside one that it can see.
    shims = 2 * (starter.language == "ts")
    assert len(slow.pids) == (shims + (stage == "before the lock") if shims else 1)


@pytest.mark.parametrize("start", ["ts"], indirect=True)
def test_opencode_is_shown_a_slow_start(start, slow):
    link = start()
    link.begin("a")
    until(lambda: link.lines == {"*": STARTING})
    slow.let_go()
    assert link.outcome("a") == "started"
    assert (link.notices, link.lines) == ([STARTING], {})


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("left", [b"", b"\xff\0", b"0", b"1", b"9" * 30, b"0\nan old complaint"])
def test_files_that_are_empty_damaged_or_stale_block_nobody(sidecar, left):
    sidecar.home.mkdir()
    for name in ("sidecar.start", "sidecar.json", "sidecar.lock", "sidecar.log", "store.sqlite"):
        (sidecar.home / name).write_bytes(left)
    assert sidecar.cli("run", "--pool", "p", "echo", "ran").stdout == "ran\n"


def test_a_later_server_with_the_pid_of_a_start_is_neither_waited_for_nor_killed(sidecar):
    argv = [sys.executable, "-c", "input()", "serve"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as other:
        sidecar.home.mkdir()
        (sidecar.home / "sidecar.start").write_text(str(other.pid))
        os.utime(sidecar.home / "sidecar.start", (1e9, 1e9))
        assert "No sidecar" in sidecar.cli("stop").stdout
        sidecar.cli("run", "--pool", "p", "true")
        assert other.poll() is None


@pytest.mark.slow
@pytest.mark.parametrize("watcher", ["its starter", "another client"])
def test_a_start_that_stops_making_progress_is_an_outage_that_stop_ends(start, sidecar, watcher):
    slow = SlowStart(sidecar, "with the lock")
    if watcher == "another client":
        sidecar.spawn("serve")
        until(lambda: slow.busy)
    link = start(env=patience(1))
    link.begin("a")
    freeze(frozen := until(lambda: slow.busy))
    assert link.outcome("a").count("no sidecar") == 1
    assert f": it did not start, and process {frozen.pid} makes no" in link.outcome("a")
    slow.let_go()
    sidecar.cli("stop", env=patience(0.5))
    assert until(lambda: not frozen.is_running() or frozen.status() == psutil.STATUS_ZOMBIE)


def test_stop_ends_a_start_that_is_stuck_before_the_lock(sidecar, slow):
    run = sidecar.spawn("run", "--pool", "p", "true", env=patience(1))
    freeze(frozen := until(lambda: slow.busy))
    assert f"process {frozen.pid} makes no progress" in run.communicate()[1]
    slow.let_go()
    sidecar.cli("stop", env=patience(0.5))
    sidecar.cli("run", "--pool", "p", "true")


@pytest.mark.parametrize("start", ["ts"], indirect=True)
@pytest.mark.slow
def test_a_shim_whose_start_lost_takes_over_when_the_winner_dies(start, sidecar):
    slow = SlowStart(sidecar, "with the lock")
    winner = sidecar.spawn("serve")
    until(lambda: slow.busy)
    link = start()
    link.begin("a")
    until(lambda: link.lines == {"*": STARTING})
    winner.kill()
    slow.let_go()
    assert link.outcome("a") == "started"


def test_a_start_that_is_killed_without_a_word_is_named(start, sidecar):
    (sidecar.folder / "sitecustomize.py").write_text(
        "import os, sys\nif 'serve' in sys.orig_argv: os.kill(os.getpid(), 9)"
    )
    link = start(env=patience(1) | {"PYTHONPATH": str(sidecar.folder)})
    link.begin("a")
    assert ("SIGKILL" if link.language == "ts" else "status -9") in link.outcome("a")


@pytest.mark.slow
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
    sidecar.env |= recovery_pause(1.5)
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
