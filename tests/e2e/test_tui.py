"""The real TUIs, under tmux."""

import os
import shutil
import time
from statistics import mean

import pytest

from opencode_permits._machine.costs import MB, Cost
from opencode_permits._store.store import Store
from tests.harness.hosts import V1, plugin_path
from tests.harness.terminal import Terminal, list_panel, tui
from tests.harness.wait import until
from tests.machine.computer import teach

pytestmark = pytest.mark.skipif(
    not shutil.which("tmux") and not os.environ.get("CI"), reason="needs tmux"
)


def test_a_wait_is_seen_with_its_estimate_and_started_from_the_menu(
    line, prepare, model, probe, sidecar, tmp_path
):
    program = tmp_path / "cargo"
    program.write_text(
        f"#!/bin/sh\nexec {probe.command('NAME', held=True)}\n".replace("NAME", "$2")
    )
    program.chmod(0o755)
    options = {"auto": True, "machine": {"memory": "1GB"}}
    host = prepare(line, options, env={"PATH": f"{tmp_path}:{sidecar.env['PATH']}"})
    list_panel(host, plugin_path(sidecar.command))
    sidecar.home.mkdir(mode=0o700, exist_ok=True)
    store = Store(sidecar.home / "store.sqlite", time.monotonic)
    teach(store, "cargo test …", host.project, Cost(600 * MB, 0.1, seconds=300, peak_after=200))
    store.close()

    prompt = model.script([line.shell(f"cargo test {name}") for name in "ab"], "all done")
    screen = tui(host, "--prompt", prompt)
    screen.sees("1 waiting", "about 5 min", "waits for memory", " of 1,000 MB", "cores")
    screen.resize(80)
    screen.sees("waits for memory", "about 5 min", but_not="cores")

    # The panel and the menu go on with the next sidecar.
    old = sidecar.endpoint
    sidecar.process.kill()
    until(lambda: sidecar.endpoint != old)
    sidecar.await_counts(leases=3, waiting=1)  # Both have a step, and the first has memory.
    screen.sees("1 waiting", "about 5 min")
    assert len(probe.started) == 1

    screen.open_menu()
    screen.sees("Start cargo test ", "1,000 → 2,000 MB", "Pause all new work")
    screen.press("Enter")
    screen.sees("Started cargo test")
    probe.await_count(2)
    assert probe.ended == []
    screen.sees("permits on", but_not="1 waiting")
    probe.let_go()
    screen.sees("all done")
    assert len(model.of(prompt)) == 2

    # An idle TUI hears of a pause from elsewhere, and starts no sidecar until it is asked to act.
    sidecar.cli("pause")
    screen.sees("permits paused")
    sidecar.cli("stop")
    screen.sees("permits idle")
    assert sidecar.endpoint is None
    screen.press("C-p")
    screen.sees("Commands")
    screen.type("Permits")
    screen.sees("Start waiting work")
    screen.press("Enter")
    screen.sees("Resume all work")
    screen.press("Enter")
    screen.sees("permits on")


def test_without_the_panel_v1_keeps_the_reason_on_screen(prepare, model, probe):
    host = prepare(V1, {"tool": {"concurrency": 1}}, env={})
    screen = tui(host, "--prompt", model.script(probe.held_calls(V1, "ab")))
    reason = "bash waits (number 1 in line) for"
    screen.sees(reason)
    outlasts_a_toast, looks = time.monotonic() + 7, []

    def is_still_there():
        looks.append(reason in screen())
        return looks[-1] and time.monotonic() > outlasts_a_toast

    until(is_still_there, what=screen)
    assert mean(looks) > 0.5  # a starved host may be late to repeat it
    probe.let_go()
    screen.sees(but_not=reason)


def test_top_is_live(running):
    screen = Terminal([running.command, "top"], running.folder, running.env, width=80)
    until(lambda: "0 running, 0 waiting" in screen(), what=screen)
    running.connect().hold("a", "builds", label="cargo test")
    assert until(lambda: "cargo test" in screen(), what=screen)
