"""One install is listed globally, and another in the project."""

import json
from pathlib import Path

import pytest

from tests.harness.hosts import V1, V2, plugin_path
from tests.harness.layouts import copy_of
from tests.harness.wait import until

from .test_released import released, released_command  # noqa: F401


@pytest.fixture
def two(request, prepare, sidecar, tmp_path):
    """Makes a host whose global config allows 1 call at a time, and whose project allows 3."""

    def install(name):
        if name == "released":
            return request.getfixturevalue("released") / "plugin-js"
        present = Path(plugin_path(sidecar.command))
        if name == "present":
            return present
        copy = copy_of(present, tmp_path)
        if name == "later":
            manifest = json.loads((copy / "package.json").read_text()) | {"version": "0.3.0-next"}
            (copy / "package.json").write_text(json.dumps(manifest))
        return copy

    def entry(line, name, limit):
        options = {"tool": {"concurrency": limit}, "models": {"fake": {"concurrency": 1}}}
        command = str(sidecar.command)
        if name == "released":
            command = released_command(request.getfixturevalue("released"))
        options["sidecar"] = {"command": command}
        key, entry = line.entry(str(install(name)), options)
        return {key: [entry]}

    def two(line, far, near):
        host = prepare(line, None, env={}, **entry(line, near, 3))
        config = host.server.folder / ".config/opencode/opencode.json"
        config.write_text(json.dumps(entry(line, far, 1)))
        return host.start()

    return two


def burst(host, model, probe, sidecar, limit, names="abcde"):
    """Each call has one lease or one place in line, however many copies saw it."""
    before = len(probe.ended)
    turn = host.begin(model.script(probe.held_calls(host, names)))
    probe.await_count(before + limit)
    sidecar.await_counts(limit, len(names) - limit, timeout=20)
    probe.let_go(*names)
    turn.result(60)
    assert len(probe.ended) == before + len(names)
    sidecar.await_empty()


def check(host, sidecar):
    home = {"HOME": host.server.env["HOME"]}
    done = sidecar.cli("check", "--json", "--host", host.line, cwd=host.project, env=home)
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("far", "near"),
    [("copy", "present"), ("later", "present"), ("released", "present"), ("present", "released")],
)
def test_on_v1_only_the_nearer_copy_acts(two, far, near, model, probe, sidecar):
    host = two(V1, far, near)
    burst(host, model, probe, sidecar, 3)
    assert probe.peak() == check(host, sidecar)["options"]["tool"]["concurrency"] == 3

    # The copy that stood back must act again once it is the only one.
    if "released" in (far, near):
        sidecar.cli("stop")  # A plugin needs a sidecar of its own protocol.
    del host.config["plugin"]
    host.configure(None)
    host.quieten()
    burst(host, model, probe, sidecar, 1, "fg")


def test_on_v2_the_user_is_told_that_the_global_options_hold(two, model, probe, sidecar):
    host = two(V2, "copy", "present")
    burst(host, model, probe, sidecar, 1)
    checked = check(host, sidecar)
    assert probe.peak() == checked["options"]["tool"]["concurrency"] == 1
    [warning] = checked["warnings"]
    assert warning.startswith(f"the options in {host.project}/opencode.json do not hold")
    until((sidecar.home / "last-warning.json").exists)
    told = json.loads((sidecar.home / "last-warning.json").read_text())["message"]
    # 2.1.2 names a plugin by its entry file, and later releases by its folder.
    assert f"options given with {checked['package']} hold" in told.replace("/index.ts", "")
    assert host.server.log.read_text().count("two installs are listed") == 1


def test_on_v2_the_nearer_options_of_one_install_win(two, model, probe, sidecar):
    host = two(V2, "present", "present")
    burst(host, model, probe, sidecar, 3)
    assert probe.peak() == check(host, sidecar)["options"]["tool"]["concurrency"] == 3
    assert not (sidecar.home / "last-warning.json").exists()
