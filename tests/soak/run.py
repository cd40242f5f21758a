"""Runs the soak's clients on opencode's own Bun, and adds what only an outsider can see."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.harness.binaries import opencode
from tests.harness.sidecar import Sidecar

HERE = Path(__file__).parent


def soak(sidecar, acquisitions, kills, seed=1, fault=None, stuck_ms=60_000):
    command = [sys.executable, str(HERE / "broken.py"), fault] if fault else [str(sidecar.command)]
    settings = {"clients": 50, "acquisitions": acquisitions, "kills": kills, "seed": seed}
    settings |= {"command": command, "stuckMs": stuck_ms}
    argv = [opencode("v2"), HERE / "clients.ts", json.dumps(settings)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    memory = []
    with subprocess.Popen(argv, env=sidecar.env | {"BUN_BE_BUN": "1"}, **pipes) as clients:
        for seen in map(json.loads, clients.stdout):
            if seen["granted"] > acquisitions / 2:
                memory.append(round(sidecar.process.memory_info().rss / 1e6, 1))
            if seen.pop("done", False):
                break
        try:
            sidecar.await_counts(0, 0, timeout=5)
            leaked = False
        except AssertionError:
            leaked = True
        clients.kill()
    return seen | {"leaked": leaked, "sidecarMB": memory}


def faults(report):
    return [name for name in ("over", "failed", "stuck", "leaked") if report[name]]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sidecar, began = Sidecar(Path(folder)), time.monotonic()
        try:
            report = soak(sidecar, 100_000, kills=10, seed=int(*sys.argv[1:2] or "1"))
        finally:
            sidecar.close()
    print(json.dumps(report | {"seconds": round(time.monotonic() - began)}))
    grew = report["sidecarMB"][-1] > 1.1 * report["sidecarMB"][0]
    sys.exit(", ".join(faults(report) + ["memory grew"] * grew) or None)
