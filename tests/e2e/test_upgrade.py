"""The shim's files change under an open v2, which then loads the new version beside the old."""

import json
import shutil
import threading
from pathlib import Path

import pytest

from tests.harness.hosts import V2, plugin, plugin_path
from tests.harness.wait import until

from .test_released import released  # noqa: F401

# Longer than the 3 s after which a version that was unloaded lets go of its work.
SETTLED_MS = 4500
# Keeps in the project's file "footer" what a TUI would show of its sessions' waits.
FOOTER = """async setup(ctx) {
    const { writeFileSync } = await import("node:fs")
    const { directory } = ctx.location
    void (async () => {
        for await (const { type, data } of ctx.event.subscribe({})) {
            if (type !== "rpc.opencode-permits.waiting" || data.project !== directory) continue
            writeFileSync(`${directory}/footer`, JSON.stringify(data.lines))
        }
    })()
}"""


@pytest.mark.parametrize("old", ["released", "present"])
def test_work_survives_an_upgrade(old, request, prepare, model, probe, sidecar, tmp_path):
    shim, present = tmp_path / "shim", Path(plugin_path(sidecar.command))
    new = shutil.copytree(present, tmp_path / "new")
    if old == "released":
        shutil.copytree(request.getfixturevalue("released") / "plugin-js", shim)
    else:
        shutil.copytree(present, shim)
        manifest = json.loads((new / "package.json").read_text())
        (new / "package.json").write_text(json.dumps(manifest | {"version": "99.0.0"}))
    with (new / "index.ts").open("a") as index:
        index.write(f'(await import("node:fs")).writeFileSync("{tmp_path}/loaded", "");')

    options = {
        "tool": {"concurrency": 1},
        "pools": {"builds": {"concurrency": 1, "commands": ["* build-*"], "scope": "machine"}},
        "subagent": {"concurrency": 1},
        "models": {"fake": {"concurrency": 1}},
        "precache": {"files": ["notes.md"]},
        "sidecar": {"command": str(sidecar.command)},
    }
    witness = plugin(tmp_path, V2, FOOTER)["plugins"]
    host = prepare(V2, None, env={}, plugins=[V2.entry(str(shim), options)[1], *witness])
    (host.project / "notes.md").write_text("OLD NOTES")
    window = V2(host.server, sidecar, model.url, options)
    host.start()

    def shell(name, **more):
        return V2.shell(probe.command(name, held=True), **more)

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

    def oldest_wait():
        waiting = (sidecar.listing() or {}).get("waiting", [])
        return max((waiter["ageMs"] for waiter in waiting), default=0)

    (host.project / "notes.md").write_text("NEW NOTES")
    shutil.copytree(new, shim, dirs_exist_ok=True, copy_function=shutil.copy)
    until((tmp_path / "loaded").exists)
    settled = until(oldest_wait) + SETTLED_MS
    until(lambda: oldest_wait() > settled or len(probe.started) > 2)
    assert (probe.started, len(model.exchanges)) == (["build-a", "child-a1"], requests)
    sidecar.await_counts(leases=len(before["leases"]), waiting=4, timeout=10)
    until(lambda: " waits " in (host.project / "footer").read_text())

    go.set()
    probe.let_go()
    for turn in turns:
        turn.result(60)
    until(lambda: len(probe.ended) == 10, what=lambda: probe.ended)
    assert (probe.peak("build"), model.peak()) == (1, 1)
    assert probe.spans()["child-a3"][1] < probe.spans()["child-b1"][0]
    again = model.script()
    host.turn(again, first)
    assert "OLD NOTES" in model.of(again)[0].raw
    sidecar.await_empty()
    until(lambda: (host.project / "footer").read_text() == "{}", 10)
