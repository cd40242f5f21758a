"""What psutil raises on macOS and Windows for a process that it cannot read."""

import subprocess
from contextlib import nullcontext

import psutil
import pytest

from opencode_permits._home import LEASE_VARIABLE
from opencode_permits._machine.system.processes import Trees


@pytest.mark.parametrize("error", [psutil.AccessDenied, OSError, SystemError])
def test_a_command_is_measured_beside_processes_that_cannot_be_read(monkeypatch, error):
    def environ(process):
        if process.pid != command.pid:
            raise error
        return {LEASE_VARIABLE: "mine"}

    def refuse(process):
        raise psutil.AccessDenied

    monkeypatch.setattr(psutil.Process, "environ", environ)
    monkeypatch.setattr(psutil.Process, "memory_full_info", refuse)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["cat"], bufsize=0, **pipes) as command:
        command.stdin.write(b"ready\n")
        command.stdout.readline()
        [tree] = Trees().measure()
        assert (tree.leases, tree.use.memory) == (
            ("mine",),
            psutil.Process(command.pid).memory_info().rss,
        )


@pytest.mark.parametrize("method", ["name", "ppid", "cpu_times", "memory_info"])
def test_a_process_that_cannot_be_read_spoils_no_sample(monkeypatch, method):
    def fail_for_one(process):
        if process.pid == broken.pid:
            raise OSError
        return real(process)

    def start(lease):
        return subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={LEASE_VARIABLE: lease})

    real = getattr(psutil.Process, method)
    with start("broken") as broken, start("sound"):
        monkeypatch.setattr(psutil.Process, method, fail_for_one)
        monkeypatch.setattr(psutil.Process, "oneshot", lambda _: nullcontext())
        assert ("sound",) in [tree.leases for tree in Trees().measure()]
