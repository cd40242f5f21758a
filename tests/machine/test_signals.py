"""Real processes of the test's own, paused and ended."""

import shutil
import subprocess
import sys
from uuid import uuid4

import psutil
import pytest

from opencode_permits._machine.system.processes import Trees
from opencode_permits._machine.system.signals import Signals
from tests.harness.wait import until


@pytest.fixture
def sleeper():
    process = psutil.Popen(["sleep", "100"])
    yield process
    process.kill()
    process.wait()


def is_paused(process):
    return process.status() == psutil.STATUS_STOPPED


def test_a_watchdog_that_dies_ends_the_pause_and_the_next_resumes_when_its_input_ends(sleeper):
    signals = Signals()
    assert signals.keep_paused([sleeper])
    until(lambda: is_paused(sleeper))
    signals._watchdog.kill()
    signals._watchdog.wait()
    assert not signals.keep_paused([sleeper])
    until(lambda: not is_paused(sleeper))
    assert signals.keep_paused([sleeper])
    until(lambda: is_paused(sleeper))
    signals._watchdog.stdin.close()
    until(lambda: not is_paused(sleeper))


def test_nothing_is_paused_without_a_watchdog(sleeper, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/gone/python")
    assert not Signals().keep_paused([sleeper])
    assert not is_paused(sleeper)


def test_what_somebody_else_has_stopped_stays_stopped(sleeper):
    sleeper.suspend()
    until(lambda: is_paused(sleeper))
    signals = Signals()
    signals.keep_paused([sleeper])
    signals.keep_paused([])
    assert is_paused(sleeper)


def test_a_pid_that_is_another_processs_by_now_is_not_signalled(sleeper):
    earlier = psutil.Process(sleeper.pid)
    earlier._ident = sleeper.pid, 1.0  # as if it had been made for one that began long ago
    Signals().end([earlier], by_force=True)
    assert earlier._pid_reused
    assert sleeper.poll() is None


def test_an_opencode_inside_a_command_is_not_among_what_may_be_signalled(sidecar, tmp_path):
    id, trees = str(uuid4()), Trees()
    opencode = shutil.copy(shutil.which("sleep"), tmp_path / "opencode")
    line = f"'{opencode}' 100 & sleep 100; :"
    subprocess.Popen(["sh", "-c", line], env=sidecar.env | {"OPENCODE_PERMITS_LEASE": id})

    def names():
        ours = (tree for tree in trees.measure() if tree.leases == (id,) and tree.spared)
        return sorted(process.name() for tree in ours for process in tree.processes)

    until(lambda: names() == ["sh", "sleep"], what=names)
