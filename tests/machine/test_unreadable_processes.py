"""What psutil raises on macOS for a process that it may not read, which Linux never does."""

import subprocess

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
