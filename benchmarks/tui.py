"""What the panel costs a TUI that is left open after a turn."""

import time

import psutil

from tests.harness.hosts import V1, V2, plugin_path
from tests.harness.terminal import list_panel, tui

from .lab import lab

COPIES, SETTLE, SECONDS = 2, 30, 45


def cpu_seconds(terminal):
    """Of the TUI and its server. The sidecar is there with or without a panel."""
    top = psutil.Process(terminal.pid)
    family = [top, *top.children(recursive=True)]
    return sum(sum(each.cpu_times()[:2]) for each in family if each.name().startswith("opencode"))


def after_a_turn(it, line, *, with_panel):
    # v2 always loads the panel with the plugin, so there the control is plain opencode.
    host = it.host({"auto": True} if with_panel or line is V1 else None, line)
    if with_panel:
        list_panel(host, plugin_path(it.sidecar.command))
    terminal = tui(host, "--prompt", it.model.script([line.shell("true")], "all done"))
    terminal.sees("all done", *["permits on"] * with_panel)
    return terminal


def idle_tui():
    """All copies are measured over the same seconds."""
    for line in (V2, V1):
        with lab() as it:
            terminals = [after_a_turn(it, line, with_panel=n % 2) for n in range(2 * COPIES)]
            time.sleep(SETTLE)
            before = [cpu_seconds(terminal) for terminal in terminals]
            time.sleep(SECONDS)
            used = [cpu_seconds(each) - then for each, then in zip(terminals, before, strict=True)]
        shares = [f"{seconds / SECONDS:.2%}" for seconds in used]
        ours, plain = (" and ".join(shares[first::2]) for first in (1, 0))
        yield f"{line.line}: {ours} of a core with the panel, {plain} without (goal: no more)"
