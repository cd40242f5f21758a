"""A program on a tmux server of its own, read and typed at as a person would."""

import json
import shlex
import subprocess
import tempfile
from pathlib import Path

from .binaries import opencode
from .wait import until


class Terminal:
    """Call it to read the screen. It ends with the sidecar whose folder holds its HOME."""

    def __init__(self, argv, cwd, env, width=160, height=40):
        self._tmux = ["tmux", "-u", "-S", Path(tempfile.mkdtemp(dir=env["HOME"]), "s")]
        start = ["new-session", "-d", "-x", str(width), "-y", str(height)]
        command = "exec " + shlex.join(map(str, argv))
        subprocess.run([*self._tmux, *start, command], cwd=cwd, env=env, check=True)

    def __call__(self, *flags):
        return self._ask("capture-pane", "-p", *flags)

    @property
    def pid(self):
        return int(self._ask("display-message", "-p", "#{pane_pid}"))

    def sees(self, *texts, but_not=None, timeout=60):
        def matches():
            screen = self()
            return all(text in screen for text in texts) and not (but_not and but_not in screen)

        until(matches, timeout, what=self)

    def type(self, text):
        self._ask("send-keys", "-l", "--", text)

    def press(self, key):
        self._ask("send-keys", key)

    def click(self, text):
        y, row = next((y, row) for y, row in enumerate(self().splitlines(), 1) if text in row)
        self.type("".join(f"\x1b[<0;{row.index(text) + 1};{y}{end}" for end in "Mm"))

    def open_menu(self):
        self.type("/permits")
        self.sees("Start waiting work")
        self.press("Enter")
        self.sees("Search")

    def resize(self, width, height=40):
        self._ask("resize-window", "-x", str(width), "-y", str(height))

    def _ask(self, *command):
        return subprocess.check_output([*self._tmux, *command], text=True)


def list_panel(host, package):
    """What `setup` does for v1."""
    (host.project / "tui.json").write_text(json.dumps({"plugin": [package]}))


def tui(host, *flags, **size):
    flags = ["--standalone", *flags] if host.line == "v2" else flags
    return Terminal([opencode(host.line), *flags], host.project, host.server.env, **size)
