"""Which plugin has a running sidecar make way for its own."""

import shutil
from itertools import pairwise
from pathlib import Path

import pytest

import opencode_permits
from opencode_permits import __version__
from opencode_permits._build import Build
from opencode_permits._rpc.openrpc import protocol_of
from opencode_permits._rpc.protocol import PROTOCOL
from tests.harness.wait import until

STOPPING = -32006


def install(folder, at="python", note=""):
    code = folder / at / "opencode_permits"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(opencode_permits.__file__).parent, code, ignore=ignore)
    with (code / "_text.py").open("a") as file:
        file.write(note)
    plugin = folder / ("plugin-js" if at == "python" else "share/opencode-permits/plugin")
    plugin.mkdir(parents=True)
    return plugin


def serve(sidecar, plugin):
    before = sidecar.endpoint
    sidecar.spawn("serve", env={"PYTHONPATH": str(plugin.parent / "python")})
    until(lambda: sidecar.endpoint not in (None, before))
    return sidecar.connect()


def makes_way(client, plugin, version=__version__):
    answer = client.answer(
        client.send("_host.offer", version=version, folder=plugin and str(plugin))
    )
    assert "result" in answer or answer["error"]["code"] == STOPPING
    return "error" in answer


@pytest.mark.parametrize("at", ["python", "lib/python3.11/site-packages"], ids=["package", "wheel"])
def test_only_other_code_that_was_installed_later_replaces_a_sidecar(sidecar, tmp_path, at):
    earlier = install(tmp_path / "earlier", at, "# earlier")
    client = serve(sidecar, install(tmp_path / "own"))
    same, later = install(tmp_path / "same", at), install(tmp_path / "later", at, "# later")
    assert not any(makes_way(client, plugin) for plugin in (earlier, same, None, tmp_path / "gone"))
    assert not makes_way(client, later, "0.0.1")
    assert makes_way(client, later)
    until(lambda: sidecar.endpoint is None)


def test_a_sidecar_whose_files_were_updated_makes_way_and_doctor_sees_it(sidecar, tmp_path):
    plugin = install(tmp_path, note="# another build")
    client = serve(sidecar, plugin)
    build = client.call("lease.stats")["build"]
    assert f"it is version {__version__} (build {build})" in " ".join(
        sidecar.cli("doctor", check=False).stdout.split()
    )
    (tmp_path / "python/opencode_permits/new.py").touch()
    assert makes_way(client, None)


def test_a_prerelease_is_older_than_its_release():
    versions = "0.2.0 0.3.0.dev1 0.3.0a2 0.3.0-beta.1 0.3.0rc1 0.3.0-rc.10 0.3.0 0.3.1 0.10.0"
    for older, newer in pairwise(versions.split()):
        assert Build(newer, "a", 0).replaces(Build(older, "b", 1))
        assert not Build(older, "b", 1).replaces(Build(newer, "a", 0))
    assert not Build("0.3.0-rc.1", "a", 1).replaces(Build("0.3.0rc1", "a", 0))


def test_the_protocol_follows_shapes_and_not_comments():
    text, number = {"type": "string"}, {"type": "number"}
    assert protocol_of({"a": text}) == protocol_of({"a": text | {"description": "words"}})
    assert protocol_of({"description": text}) != protocol_of({"description": number})


def test_whatever_a_shim_of_another_protocol_asks_it_is_told_to_restart(sidecar):
    sidecar.start()
    shim = sidecar.connect()
    shim.call("_host.hello", protocol=PROTOCOL + 1, version="9.0", mayReplace=False)
    fact = {"kind": "call", "lineage": ["s"], "tool": "read"}
    for asked in (
        shim.send("_host.attach", renamed=True),
        shim.send("_host.attach", project="/p", options={"unknown": 1}, ancestors=[]),
        shim.send("_host.begin", id="a", ticket=1, held=False, fact=fact),
    ):
        assert "Restart opencode" in shim.answer(asked)["error"]["message"]
