import json
import os
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from opencode_permits._sidecar import logs
from tests.harness.patched import patch_command
from tests.harness.wait import until


@pytest.mark.slow
def test_ten_starters_leave_one_sidecar(sidecar):
    starters = [sidecar.spawn("serve", "--background") for _ in range(10)]
    until(lambda: [starter.poll() for starter in starters].count(0) == 9 and sidecar.endpoint)
    assert [starter.pid for starter in starters if starter.poll() is None] == [sidecar.process.pid]


def test_it_exits_when_unused_but_not_under_a_lease(sidecar):
    process = sidecar.start("--background", "--idle-seconds", 1)
    client = sidecar.connect()
    client.hold("a", ttlMs=2500)
    client.hold("granted after several idle periods")
    client.close()
    assert process.wait(20) == 0
    assert (sidecar.endpoint, sidecar.log()[-1]["why"]) == (None, "unused")


def test_a_source_that_never_answers_does_not_hold_up_the_exit(sidecar):
    os.mkfifo(config := sidecar.folder / "pipe")
    stuck = "checkouts.repository_of = lambda folder: open(folder).read()"
    patch_command(sidecar, f"from opencode_permits._machine.system import checkouts; {stuck}")
    process = sidecar.start()
    sidecar.connect().send(
        "_host.attach", project=str(config), options={"auto": True}, ancestors=[]
    )

    def open_once_it_is_read():
        with suppress(OSError):
            return os.open(config, os.O_WRONLY | os.O_NONBLOCK)

    with os.fdopen(until(open_once_it_is_read, 20), "w"):
        sidecar.cli("stop")
        assert process.wait(20) == 0


def test_a_connection_that_never_speaks_does_not_hold_up_the_exit(sidecar):
    process = sidecar.start()
    with socket.create_connection(("127.0.0.1", sidecar.endpoint["url"].rpartition(":")[2])):
        sidecar.cli("stop")
        assert process.wait(20) == 0


@pytest.mark.slow
def test_it_mends_its_endpoint_file(running):
    endpoint = running.endpoint
    (running.home / "sidecar.json").write_text("garbage")
    until(lambda: running.endpoint == endpoint)


def test_a_lock_that_cannot_be_opened_is_named_by_every_command(sidecar):
    (sidecar.home / "sidecar.lock").mkdir(parents=True)
    for command in ("serve", "status", "stop"):
        assert "cannot use the state folder" in sidecar.cli(command, check=False).stderr


def test_a_second_serve_says_that_one_is_running(running):
    assert "a sidecar is running" in running.cli("serve", check=False).stderr


def test_stop_spares_a_process_that_reused_the_pid(sidecar):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as innocent:
        sidecar.home.mkdir()
        stale = {"url": "ws://127.0.0.1:1", "token": "t", "pid": innocent.pid, "version": "0"}
        (sidecar.home / "sidecar.json").write_text(json.dumps(stale))
        assert "No sidecar" in sidecar.cli("stop").stdout
        assert innocent.poll() is None


def test_unreadable_overrides_are_named_and_kept(sidecar):
    sidecar.home.mkdir()
    (sidecar.home / "overrides.json").write_text("{broken")
    assert "overrides.json" in sidecar.cli("serve", check=False).stderr
    assert (sidecar.home / "overrides.json").read_text() == "{broken"


def test_the_log_is_rotated(sidecar):
    sidecar.home.mkdir()
    code = (
        "import structlog; from opencode_permits._sidecar import logs\n"
        "logs.configure(to_stderr=False)\n"
        "for _ in range(500): structlog.get_logger().info('x' * 10_000)"
    )
    subprocess.run([sys.executable, "-c", code], env=sidecar.env, check=True)
    sizes = [file.stat().st_size for file in sidecar.home.iterdir()]
    assert len(sizes) == 3
    assert max(sizes) <= logs.MAX_BYTES
