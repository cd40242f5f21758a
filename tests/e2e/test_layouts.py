"""Our reading of generated configs, against the options that each real host gives the plugin."""

import json
import os
from pathlib import Path
from unittest.mock import patch

import pytest

from opencode_permits._config.hosts import unloadable
from opencode_permits._config.reading import read_as
from tests.harness.binaries import OLD_V1
from tests.harness.hosts import V1, Server, plugin_path
from tests.harness.layouts import Layouts, copy_of

# For a wider search, give more seeds.
SEEDS = range(*map(int, os.environ.get("PERMITS_TEST_SEEDS", "0:3").split(":")))
PROJECTS = 8


@pytest.mark.parametrize("seed", SEEDS)
def test_we_read_configs_as_the_host_does(line, seed, sidecar, tmp_path, monkeypatch):
    plugin = Path(plugin_path(sidecar.command))
    server, witness = Server(line, sidecar), tmp_path / "witness"
    installs = [plugin, copy_of(plugin, tmp_path / "other é")]
    # opencode 1.17 refuses to start with v2's list in a config, where later releases ignore it.
    lists = ["plugin"] if line is V1 and OLD_V1 else ["plugin", "plugins"]
    layouts = Layouts(seed, server.folder, installs, lists)
    server.env |= {**layouts.env, "_OPENCODE_PERMITS_WITNESS": str(witness)}
    server.start()
    for _ in range(PROJECTS):
        folder = layouts.project()
        witness.unlink(missing_ok=True)
        server.load(folder)
        given = json.loads(witness.read_text())["options"] if witness.exists() else None

        monkeypatch.chdir(folder)
        with patch.dict(os.environ, server.env, clear=True):
            in_force = read_as(line.line).in_force
        ours = in_force.options if in_force and not unloadable(in_force, line.line) else None
        assert ours == given, layouts.describe(folder)
    server.close()
