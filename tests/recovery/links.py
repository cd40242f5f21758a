"""Runs either link in a process of its own, so that a test can steer it and freeze it."""

import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.harness.binaries import opencode
from tests.harness.freeze import freeze
from tests.harness.options import written
from tests.harness.wait import until

HERE = Path(__file__).parent


class Driver:
    """The process reads `begin NAME` and `end NAME`, and prints `NAME started` or `NAME ERROR`.

    All work wants the one permit of the pool `p`. The process's wall clock jumps by `clock_step`
    seconds each time that it is read. With `builds`, the shim is given no command. `inside` is
    a command to run it under.
    """

    def __init__(
        self,
        language,
        sidecar,
        ttl=0.6,
        clock_step=0,
        env=(),
        on_unavailable=None,
        options=(),
        builds=False,
        inside=(),
    ):
        self.language = language
        settings = {"ttl": ttl, "clockStep": clock_step, "options": written(dict(options))}
        if not builds:
            settings["command"] = str(sidecar.command)
        if on_unavailable:
            settings["onUnavailable"] = on_unavailable
        if language == "ts":
            argv = [opencode("v2"), HERE / "driver.ts"]
        else:
            argv = [sys.executable, HERE / "driver.py"]
        self.process = psutil.Popen(
            [*inside, *argv, json.dumps(settings)],
            env=sidecar.env | {"BUN_BE_BUN": "1"} | dict(env),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
        )
        self.outcomes = {}
        # What the shim's link has shown: every toast, and the latest status lines.
        self.notices, self.lines = [], {}
        threading.Thread(target=self._listen, daemon=True).start()

    def begin(self, name):
        print("begin", name, file=self.process.stdin)

    def end(self, name):
        print("end", name, file=self.process.stdin)

    def outcome(self, name):
        """Waits until the work has started or failed."""
        return until(lambda: self.outcomes.get(name), 20, what=lambda: (name, self.outcomes))

    @property
    def started(self):
        return [name for name, outcome in self.outcomes.copy().items() if outcome == "started"]

    @contextmanager
    def frozen(self, seconds=0):
        """The process is stopped during the block, and for `seconds` after it."""
        freeze(self.process)
        yield
        time.sleep(seconds)  # This is the fault itself.
        self.process.resume()

    def close(self):
        self.process.kill()
        self.process.wait()

    def _listen(self):
        for line in self.process.stdout:
            name, _, outcome = line.strip().partition(" ")
            if name == "(notice)":
                self.notices.append(outcome)
            elif name == "(lines)":
                self.lines = json.loads(outcome)
            else:
                self.outcomes[name] = outcome
