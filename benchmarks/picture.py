"""Writes docs/top.svg: what `top` prints while real opencode follows a script."""

import shutil
from pathlib import Path

from rich.console import Console
from rich.text import Text

from tests.harness.hosts import V2, Server
from tests.harness.wait import until

from .lab import lab
from .svg import save

OPTIONS = {
    "tool": {"concurrency": 4},
    "subagent": {"concurrency": 2},
    "pools": {"builds": {"concurrency": 1, "commands": ["cargo *"]}},
}

with lab() as it:
    cargo = it.folder / "cargo"
    cargo.write_text('#!/bin/sh\nif [ "$1" = check ]; then sleep 1; else sleep 60; fi\n')
    cargo.chmod(0o755)
    server = Server(V2, it.sidecar, {"PATH": f"{it.folder}:{it.sidecar.env['PATH']}"})
    host = it.host(OPTIONS, server=server, permission={"bash": {"*": "allow", "git *": "ask"}})
    host.project = Path(shutil.move(host.project, host.project.with_name("shop")))
    host.start().turn(it.model.script([V2.shell("cargo check")] * 3))
    it.sidecar.connect().hold("nightly", "builds", label="nightly.sh", ttlMs=100)
    children = [
        V2.subagent(
            it.model.script([V2.shell(f"cargo test -p {name}")]), description=f"Test {name}"
        )
        for name in ("api", "db", "ui")
    ]
    prompt = it.model.script([*children, V2.shell("git push")])
    turn = host.begin(prompt, host.new_session("Fix checkout"))
    until(lambda: any(w["ageMs"] > 3000 for w in it.sidecar.await_counts(waiting=2)["waiting"]))
    frame = it.sidecar.cli("top", env={"COLUMNS": "100", "LINES": "40", "FORCE_COLOR": "1"}).stdout
    host.interrupt(turn.session)

console = Console(record=True, width=100)
console.print(Text.from_ansi(frame.rstrip()))
save(console, "opencode-permits top", Path(__file__).parents[1] / "docs/top.svg")
