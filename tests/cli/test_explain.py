import json
import subprocess
import time

import pytest

from opencode_permits._machine.costs import MB, Cost
from opencode_permits._store.store import Store
from tests.harness.hosts import plugin_path
from tests.machine.computer import teach

POOLS = {"builds": {"concurrency": 2, "commands": ["cargo *", "!cargo run*"]}}


@pytest.fixture
def explain(sidecar):
    subprocess.run(["git", "init", "-q", sidecar.folder], check=True)
    entry = [plugin_path(sidecar.command), {"pools": POOLS}]
    (sidecar.folder / "opencode.json").write_text(json.dumps({"plugin": [entry]}))
    return lambda *command: sidecar.cli("explain", "--", *command).stdout


def test_it_says_which_glob_takes_or_excludes_a_line_and_starts_no_sidecar(explain, sidecar):
    taken = explain("cd a && timeout 9 cargo test | tail")
    assert 'It takes the pool builds (2 at once): `cargo test` matches "cargo *".' in taken
    assert "No cost is stored" in taken
    assert '"!cargo run*" excludes it' in explain("cargo", "run")
    assert "never waits" in explain("git", "status")
    assert sidecar.endpoint is None


def test_it_gives_what_was_learnt_in_this_repository_and_the_limits_set_by_hand(explain, sidecar):
    sidecar.home.mkdir(exist_ok=True)
    store = Store(sidecar.home / "store.sqlite", time.monotonic)
    teach(store, "cargo build", sidecar.folder, Cost(1200 * MB, 2, 30, 5))
    store.close()
    limits = {"builds": 5, "free-memory:machine": 2000, "cpus:machine": 150}
    (sidecar.home / "overrides.json").write_text(json.dumps({"format": 1, "limits": limits}))
    said = explain("cargo build -q")
    assert "Expected: 1,200 MB at its peak and 2.0 cores, for 30.0s" in said
    for limit in "builds (5", "free-memory:machine (2,000 MB", "cpus:machine (1.5 cores":
        assert f"{limit} at once, set with `opencode-permits limit`" in said
    assert "No cost is stored" in explain("cargo test")
