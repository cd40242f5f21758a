"""Real commands outgrow a budget while calls end, clients go and the sidecar is killed or stopped.

An observer reads each process's state from the system, and knows nothing of the sidecar's books.
"""

import random
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import psutil
from websockets.exceptions import WebSocketException

from tests.harness.probe import Probe
from tests.harness.sidecar import Sidecar, recovery_pause
from tests.harness.wait import until

OPTIONS = {"auto": False, "machine": {"memory": "150MB"}}
# Without a release, a pause would last for 40 s.
PATIENCE = 10


def soak(folder, rounds, seed, cleans_up=True):
    """Returns how often each thing happened. Without `cleans_up`, the watchdog is killed too."""
    chance, counts = random.Random(seed), Counter()
    sidecar, probe = Sidecar(folder), Probe(folder / "probe")
    sidecar.env |= recovery_pause(0.05)
    try:
        for round in range(rounds):
            fault = chance.choice(["release", "interrupt", "disconnect", "stop", "kill"])
            _round(sidecar, probe, f"r{round}", fault if cleans_up else "kill both", chance, counts)
    finally:
        sidecar.close()
    return counts


def _round(sidecar, probe, round, fault, chance, counts):
    if not sidecar.listing():
        sidecar.start()
    client, names, calls = sidecar.connect(), [f"{round}-{n}" for n in range(3)], []
    client.call("_host.attach", project=str(sidecar.folder), options=OPTIONS, ancestors=[])
    for name in names:
        fact = {"kind": "call", "lineage": ["session"], "tool": "shell", "command": "sort"}
        id = str(uuid4())
        client.call("_host.begin", id=id, ticket=time.time() * 1000, held=False, fact=fact)
        argv = shlex.split(probe.hog(name, 200, 0, "held", "rate=300"))
        process = subprocess.Popen(argv, env=sidecar.env | {"OPENCODE_PERMITS_LEASE": id})
        calls.append((id, fact, process))
        until(lambda name=name: probe.growth(name)[0] >= 40)
    # Some faults come just as a pause begins, and some well into it.
    until(lambda: any(map(probe.is_paused, names)) or probe.growth(names[-1])[0] == 200)
    time.sleep(chance.choice([0, 0, 0.3]))
    counts["paused"] += sum(map(probe.is_paused, names))
    counts[fault] += 1
    for id, fact, _ in reversed(calls):
        if fault == "release":
            client.call("lease.release", id=id)
        elif fault == "interrupt":
            client.call("_host.update", id=id, fact=fact | {"interrupted": True})
    if fault == "disconnect":
        client.close()
    elif fault == "stop":
        sidecar.cli("stop")
    elif fault.startswith("kill"):
        process = sidecar.process
        for each in [*process.children()] * (fault == "kill both") + [process]:
            each.kill()
        process.wait()
    try:
        until(lambda: all(probe.growth(name)[0] == 200 for name in names), PATIENCE)
    except AssertionError:
        counts["left paused"] += 1
    for _, _, process in calls:
        process.kill()
        process.wait()
    with suppress(OSError, WebSocketException, psutil.Error):
        client.close()


if __name__ == "__main__":
    rounds, seed = map(int, sys.argv[1:] or (100, 0))
    with tempfile.TemporaryDirectory() as name:
        found = soak(Path(name), rounds, seed)
    print(dict(found))
    sys.exit(bool(found["left paused"]))
