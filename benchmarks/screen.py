"""Writes docs/tui.svg and docs/menu.svg: the real TUI of opencode v2 during a wait."""

import shutil
from pathlib import Path

from rich.console import Console
from rich.text import Text

from tests.harness.hosts import V2, Server
from tests.harness.terminal import tui

from .lab import lab
from .svg import save

# The budget stands in for a small machine, so that the picture need not fill this one.
OPTIONS = {"auto": True, "machine": {"memory": "1GB"}}


def picture(terminal, title, name, rows=slice(None), columns=slice(None)):
    lines = [line[columns] for line in Text.from_ansi(terminal("-e", "-N")).split()[rows]]
    console = Console(record=True, width=max(map(len, lines)))
    console.print(*lines, sep="\n")
    save(console, title, Path(__file__).parents[1] / "docs" / name)


with lab() as it:
    cargo = it.folder / "cargo"
    cargo.write_text(f"#!/bin/sh\nexec {it.probe.hog('tests', 600, 25)}\n")
    cargo.chmod(0o755)
    env = {"PATH": f"{it.folder}:{it.sidecar.env['PATH']}", "COLORTERM": "truecolor"}
    server = Server(V2, it.sidecar, env)
    host = it.host(OPTIONS, server=server)
    host.project = Path(shutil.move(host.project, host.project.with_name("shop")))
    # One run teaches the sidecar what the tests cost.
    host.start().turn(it.model.script([V2.shell("cargo test api")]))
    server.close()

    tests = [V2.shell(f"cargo test {name}") for name in ("api", "db", "ui")]
    prompt, follow = f"Test each crate. {it.model.script(tests)}", it.model.reply_to
    it.model.reply_to = lambda asked: "Fix checkout" if asked.script is None else follow(asked)
    terminal = tui(host, "--prompt", prompt, width=128, height=26)
    terminal.sees("2 waiting", "about ")
    terminal.click("✕")  # opencode's own "Getting started"
    terminal.sees(but_not="Getting started")
    picture(terminal, "opencode", "tui.svg")
    terminal.resize(60, 40)
    terminal.open_menu()
    rows = terminal().splitlines()
    first, last = (next(n for n, row in enumerate(rows) if w in row) for w in ("Permits", "Forget"))
    picture(terminal, "/permits", "menu.svg", slice(first - 1, last + 2), slice(1, -1))
