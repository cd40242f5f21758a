"""A command that reads leaves the state folder as it was, whatever state the store is in."""

import json
import os
import subprocess
import sys
import time

import pytest

from opencode_permits._config.paths import plugin_folder
from opencode_permits._machine.costs import MB, Cost
from opencode_permits._store.store import Store
from tests.history.records import record, wait
from tests.machine.computer import teach

# One process runs them all, since its imports take longer than the commands do.
READERS = """
import json, sys, opencode_permits
from click.testing import CliRunner
from opencode_permits._cli import main

opencode_permits.leases()
run = lambda line: CliRunner().invoke(main, line, catch_exceptions=False).output
print(json.dumps({line: run(line) for line in sys.argv[1:]}))
"""
COMMANDS = "explain make", "report", "metrics", "status", "top", "precache", "check"
KILLED_WRITER = """
import os, sqlite3, sys
database = sqlite3.connect(sys.argv[1])
database.execute("PRAGMA cache_size = 1")
database.execute("DELETE FROM tallies")
database.execute("UPDATE learnt SET value = zeroblob(1000000)")
os._exit(0)
"""
# Root would otherwise write to a read-only file.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


@pytest.fixture(autouse=True)
def project(sidecar):
    """The hosts read its entry differently, so commands must ask opencode for its version."""
    options = {
        "auto": True,
        "pools": {"gpu": {"tools": ["x"], "concurrency": 1, "scope": "shared"}},
    }
    config = {
        "plugin": [[str(plugin_folder()), {"auto": True}]],
        "plugins": [{"package": str(plugin_folder()), "options": options}],
    }
    (sidecar.folder / "opencode.json").write_text(json.dumps(config))
    (sidecar.folder / "opencode").write_text("#!/bin/sh\necho 1.19.5\n")
    (sidecar.folder / "opencode").chmod(0o755)
    sidecar.env["PATH"] += f":{sidecar.folder}"


def fill_store(sidecar):
    record(file := sidecar.home / "store.sqlite", wait("builds", 60))
    store = Store(file, time.monotonic)
    teach(store, "make", sidecar.folder, Cost(1200 * MB, 2, 30, 5))
    store.close()
    return file


def read(sidecar, *commands):
    def contents():
        return {file.name: file.read_bytes() for file in sidecar.home.glob("*")}

    before, argv = contents(), [*AS_A_USER, sys.executable, "-c", READERS, *commands]
    said = json.loads(subprocess.check_output(argv, env=sidecar.env, cwd=sidecar.folder))
    assert contents() == before
    return said


def make_read_only(file):
    file.chmod(0o400)
    file.parent.chmod(0o500)


def kill_a_writer(file):
    subprocess.run([sys.executable, "-c", KILLED_WRITER, file], check=True)
    assert file.with_name("store.sqlite-journal").exists()


@pytest.mark.parametrize(
    "prepare", [str, make_read_only, kill_a_writer], ids=["sound", "read-only", "half-written"]
)
def test_a_store_that_can_be_read_is_read_whole(sidecar, prepare):
    prepare(fill_store(sidecar))
    said = read(sidecar, *COMMANDS)
    assert "Expected: 1,200 MB" in said["explain make"]
    assert "Warning" not in said["explain make"]
    assert "1 wait took 1m00s" in said["report"]
    assert 'wait_seconds_total{pool="builds"} 60' in said["metrics"]


def test_a_damaged_store_is_named_and_stays(sidecar):
    fill_store(sidecar).write_text("no database " * 99)
    said = read(sidecar, *COMMANDS)
    assert all("store.sqlite is damaged" in said[command] for command in COMMANDS[:3])


def test_no_state_folder_is_made(sidecar):
    read(sidecar, *COMMANDS)
    assert not sidecar.home.exists()


def test_beside_a_sidecar_they_and_doctor_write_nothing(running):
    running.connect().hold("x", "builds")
    (running.home / "store.sqlite").write_text("no database " * 99)
    said = read(running, *COMMANDS, "doctor")
    assert "builds: 1 of 1" in said["status"]
    assert "sidecar: answers" in said["doctor"]
