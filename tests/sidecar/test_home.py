"""Every client must find the same state folder, whatever its working folder is."""

import json
import subprocess

import pytest

from opencode_permits._home import shares_home
from tests.harness.binaries import opencode
from tests.harness.hosts import plugin_path


def test_a_relative_xdg_state_home_is_ignored_by_the_command_and_the_shim(sidecar, tmp_path):
    env = {"XDG_STATE_HOME": "state"}
    (elsewhere := tmp_path / "elsewhere").mkdir()
    sidecar.cli("limit", "builds", 2, env=env)
    listing = json.loads(sidecar.cli("status", "--json", env=env, cwd=elsewhere).stdout)
    assert [pool["name"] for pool in listing["pools"]] == ["builds"]

    launcher = json.dumps(f"{plugin_path(sidecar.command)}/sidecar/launcher.ts")
    ask = [opencode("v2"), "-e", f"console.log((await import({launcher})).home())"]
    said = subprocess.check_output(ask, env=sidecar.env | env | {"BUN_BE_BUN": "1"}, text=True)
    assert said.strip() == str(sidecar.home)


@pytest.mark.parametrize(
    ("environment", "is_ours"),
    [
        ({"HOME": "/home/me"}, True),
        ({"HOME": "/home/me", "XDG_STATE_HOME": "relative"}, True),
        ({"HOME": "/tmp/other", "XDG_STATE_HOME": "/home/me/.local/state/"}, True),
        ({"HOME": "/home/you"}, False),
        ({"HOME": "/home/me", "OPENCODE_PERMITS_HOME": "/tmp/other"}, False),
    ],
)
def test_a_process_is_ours_by_the_folder_that_its_variables_name(environment, is_ours, monkeypatch):
    monkeypatch.setenv("OPENCODE_PERMITS_HOME", "/home/me/.local/state/opencode-permits")
    assert shares_home(environment) is is_ours
