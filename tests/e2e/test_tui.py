"""The real TUIs, under tmux."""

import os
import shlex
import shutil
import subprocess

import pytest

from tests.harness.binaries import opencode
from tests.harness.hosts import V2
from tests.harness.wait import until

pytestmark = pytest.mark.skipif(
    not shutil.which("tmux") and not os.environ.get("CI"), reason="needs tmux"
)


@pytest.fixture
def terminal(tmp_path_factory):
    """Starts a command on a tmux server of its own. Returns a function that reads the screen."""
    tmux = ["tmux", "-u", "-S", tmp_path_factory.mktemp("tmux") / "s"]

    def open_terminal(argv, cwd, env, width=160):
        size = ["-x", str(width), "-y", "40"]
        command = shlex.join(map(str, argv))
        subprocess.run([*tmux, "new-session", "-d", *size, command], cwd=cwd, env=env, check=True)
        return lambda: subprocess.check_output([*tmux, "capture-pane", "-p"], text=True)

    return open_terminal


def test_a_long_wait_is_shown_to_the_user_and_not_to_the_model(
    line, prepare, terminal, model, probe
):
    host = prepare(line, {"tool": {"concurrency": 1}}, env={})
    prompt = model.script([line.shell(probe.command(name, held=True)) for name in "abc"])
    flags = ["--standalone"] if line is V2 else []
    screen = terminal(
        [opencode(line.line), *flags, "--prompt", prompt], host.project, host.server.env
    )
    tool = line.shell_tool
    until(lambda: f"{tool} waits (number 1 in line) for" in screen(), 90, what=screen)
    until(lambda: "opencode-permits" in screen(), what=screen)  # the toast's title
    if line is V2:
        probe.let_go("a")
        footer = "permits: shell waits (number 1 in line) for a slot among its session's tool calls"
        until(lambda: footer in screen() and "number 2" not in screen(), what=screen)
    probe.let_go()
    until(lambda: len(model.of(prompt)) == 2 and "permits:" not in screen(), what=screen)
    assert "in line)" not in model.of(prompt)[1].raw


def test_top_is_live(running, terminal):
    screen = terminal([running.command, "top"], running.folder, running.env, width=80)
    until(lambda: "0 running, 0 waiting" in screen(), what=screen)
    running.connect().hold("a", "builds", label="cargo test")
    assert until(lambda: "cargo test" in screen(), what=screen)
