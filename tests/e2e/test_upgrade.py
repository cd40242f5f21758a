"""The shim's files change under an open v2, which then loads the new version beside the old."""

import shutil
import threading
from pathlib import Path

import pytest

from opencode_permits import __version__
from tests.harness.hosts import V2, plugin_path
from tests.harness.wait import until

from .test_released import released, start_released_sidecar  # noqa: F401

pytestmark = pytest.mark.own_state_folder

# Longer than the 3 s after which a version that was unloaded lets go of its work.
SETTLED_MS = 4500


OPTIONS = {
    "tool": {"concurrency": 1},
    "pools": {"builds": {"concurrency": 1, "commands": ["* build-*"], "scope": "machine"}},
    "subagent": {"concurrency": 1},
    "models": {"fake": {"concurrency": 1}},
    "precache": {"files": ["notes.md"]},
}


def mark_new_project(shim, file):
    """Makes another build of the same version, which writes `file` when it makes its project."""
    mark = f'process.getBuiltinModule("fs").writeFileSync("{file}", "");'
    source, made = shim / "project.ts", "this.link = new Link(directory);"
    source.write_text(source.read_text().replace(made, made + mark))


@pytest.fixture
def upgradable(prepare, sidecar, tmp_path):
    """Makes a host with a copy of a shim, and a function that puts a new build in its place."""

    def upgradable(old):
        shim = shutil.copytree(old, tmp_path / "shim")
        new = shutil.copytree(plugin_path(sidecar.command), tmp_path / "new")
        mark_new_project(new, tmp_path / "loaded")
        options = OPTIONS | {"sidecar": {"command": str(sidecar.command)}}
        host = prepare(V2, None, env={}, plugins=[V2.entry(str(shim), options)[1]])
        (host.project / "notes.md").write_text("OLD NOTES")

        def upgrade():
            (host.project / "notes.md").write_text("NEW NOTES")
            shutil.copytree(new, shim, dirs_exist_ok=True, copy_function=shutil.copy)
            until((tmp_path / "loaded").exists)

        return host, options, upgrade

    return upgradable


def await_settled(sidecar, went_wrong):
    def oldest_wait():
        waiting = (sidecar.listing() or {}).get("waiting", [])
        return max((waiter["ageMs"] for waiter in waiting), default=0)

    settled = until(oldest_wait) + SETTLED_MS
    until(lambda: oldest_wait() > settled or went_wrong())


@pytest.fixture
def shell(probe):
    return lambda name, **more: V2.shell(probe.command(name, held=True), **more)


def test_all_work_survives_an_upgrade_within_a_protocol(upgradable, shell, model, probe, sidecar):
    host, options, upgrade = upgradable(Path(plugin_path(sidecar.command)))
    window = V2(host.server, sidecar, model.url, options)
    host.start()

    # A background shell holds a pool, for which another window waits.
    first = host.turn(model.script([shell("build-a", background=True)]))
    turns = [window.begin(model.script([shell("build-b")]))]
    sidecar.await_counts(waiting=1)
    # One subagent runs a call and has another queued. A second waits for the slot.
    for name in ("child-a", "child-b"):
        steps = [shell(f"{name}1"), shell(f"{name}2", background=True)], [shell(f"{name}3")]
        turns.append(host.begin(model.script([V2.subagent(model.script(*steps))])))
        probe.await_started("child-a1")
    sidecar.await_counts(waiting=3)
    # One request has had no response yet, and another waits. Both will go on to make calls.
    go = threading.Event()
    slow = model.script(lambda exchange: go.wait(60) and exchange.answer([shell("late-a")]))
    turns.append(host.begin(slow))
    until(lambda: model.of(slow))
    turns.append(host.begin(model.script([shell("late-b")])))
    before = sidecar.await_counts(waiting=4)
    requests = len(model.exchanges)

    upgrade()
    await_settled(sidecar, lambda: len(probe.started) > 2)
    assert (probe.started, len(model.exchanges)) == (["build-a", "child-a1"], requests)
    sidecar.await_counts(leases=len(before["leases"]), waiting=4, timeout=10)

    go.set()
    probe.let_go()
    for turn in turns:
        turn.result(60)
    until(lambda: len(probe.ended) == 10, what=lambda: probe.ended)
    assert (probe.peak("build"), model.peak()) == (1, 1)
    again = model.script()
    host.turn(again, first)
    assert "OLD NOTES" in model.of(again)[0].raw
    sidecar.await_empty()


def test_running_calls_survive_an_upgrade_from_the_release(
    upgradable, request, shell, model, probe, sidecar
):
    old = request.getfixturevalue("released")
    start_released_sidecar(old, sidecar)
    host, _, upgrade = upgradable(old / "plugin-js")
    first = host.start().turn(model.script([shell("build-a", background=True)]))
    child = model.script([shell("running"), shell("queued")], [shell("next")])
    turns = [host.begin(model.script([V2.subagent(child)]))]
    probe.await_started("running")
    sidecar.await_counts(waiting=1)
    # This request is answered after the upgrade, and its call goes through the old wrapper.
    go = threading.Event()
    slow = model.script(lambda exchange: go.wait(60) and exchange.answer([shell("build-b")]))
    turns.append(host.begin(slow))
    until(lambda: model.of(slow))

    upgrade()
    until(lambda: (sidecar.endpoint or {}).get("version") == __version__)
    go.set()
    await_settled(sidecar, lambda: len(probe.started) > 2)
    assert probe.started == ["build-a", "running"]

    probe.let_go()
    for turn in turns:
        turn.result(60)
    until(lambda: len(probe.ended) == 4, what=lambda: probe.ended)
    assert ("queued" in probe.started, probe.peak("build"), model.peak()) == (False, 1, 1)
    assert "Restart opencode" in model.of(child)[-1].raw
    again = model.script()
    host.turn(again, first)
    assert "OLD NOTES" in model.of(again)[0].raw
    sidecar.await_empty()
