"""Ten machines, each in a network namespace of its own, under kills, wrong clocks and partitions.

`python -m tests.soak.fleet [SECONDS] [SEED] [apart]` prints a report. With `apart` the machines do
not share, which is the control. It makes a private network first, and touches no other.
"""

import json
import os
import random
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.harness.fleet import Fleet
from tests.harness.wait import until

from .worker import POOLS

HERE = Path(__file__).parent
SERVER = "10.77.0.1"
TTL = 4.0
# A machine keeps its permits until a TTL after its last heartbeat, a second apart.
KEPT_FOR = TTL - 1
PRIVATE = "_PERMITS_SOAK_HAS_ITS_OWN_NETWORK"


def ip(commands, *enter):
    subprocess.run([*enter, "ip", "-batch", "-"], input=commands, text=True, check=True)


class Span(NamedTuple):
    start: float
    end: float
    pool: str
    weight: int
    node: "Node"


class Node:
    def __init__(self, fleet, number, chance, apart):
        self.chance, self.number, self.machine = chance, number, fleet.machine()
        self.log, self.skew = self.machine.folder / "work.log", self.machine.folder / "skew"
        self.log.touch()
        self.skew.write_bytes(bytes(8))
        self.set_the_clock()
        self.died_at, self.out_of_touch = {}, []
        self.machine.env |= {"PYTHONPATH": str(HERE / "skewed"), "SOAK_SKEW": str(self.skew)}
        entry = {"scope": "machine" if apart else "shared", "tools": ["*"]}
        pools = {name: entry | {"concurrency": limit} for name, (limit, *_) in POOLS.items()}
        self.machine.configure(pools=pools)

        keeper = ["unshare", "--net", "--uts", "sh", "-c", f"hostname m{number}; echo; exec cat"]
        self.keeper = subprocess.Popen(keeper, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.keeper.stdout.readline()
        self.enter = ["nsenter", "--target", str(self.keeper.pid), "--net", "--uts"]
        ip(f"link add m{number} type veth peer name eth0 netns {self.keeper.pid}")
        self.plug_in()
        address = f"addr add 10.77.0.{number + 10}/24 dev eth0"
        ip(f"link set lo up\n{address}\nlink set eth0 up", *self.enter)
        self.boot()

    def boot(self):
        argv = [sys.executable, HERE / "worker.py", self.log, str(self.chance.random()), str(TTL)]
        self.worker = psutil.Popen(
            [*self.enter, *argv], env=self.machine.env, cwd=self.machine.folder
        )

    def plug_in(self):
        ip(f"link set m{self.number} master hub up")

    def await_a_grant(self):
        size = self.log.stat().st_size
        until(lambda: b" start " in self.log.read_bytes()[size:], what=lambda: "a stuck machine")

    def records(self):
        return [line.split(maxsplit=4) for line in self.log.read_text().splitlines()]

    def spans(self):
        running = {}
        for at, pid, pool, event, weight in self.records():
            if event == "start":
                running[pid, pool] = Span(float(at), float("inf"), pool, int(weight), self)
            elif event == "end":
                yield running.pop((pid, pool))._replace(end=float(at))
        for (pid, _), span in running.items():
            yield span._replace(end=self.died_at.get(int(pid), span.end))

    def had_lapsed(self, at):
        return any(began + KEPT_FOR <= at <= back for began, back in self.out_of_touch)

    # Faults. Their lengths are what they are made of, so these sleep.

    def set_the_clock(self):
        with self.skew.open("r+b") as file:
            file.write(struct.pack("d", self.chance.uniform(-12, 12) * 3600))

    def kill_the_sidecar(self):
        self.machine.process.kill()

    def kill_the_machine(self):
        self.worker.suspend()
        self.died_at[self.worker.pid] = time.monotonic()
        self.machine.close()
        self.worker.wait()
        self.boot()

    def short_partition(self, seconds=1):
        ip(f"link set m{self.number} nomaster")  # packets vanish, and neither end is told
        time.sleep(seconds)
        self.plug_in()

    def long_partition(self):
        self.short_partition(TTL + 1.5)

    def freeze(self):
        frozen = self.worker, self.machine.process
        for process in frozen:
            process.suspend()
        time.sleep(TTL + 1.5)
        for process in frozen:
            process.resume()


def over_grants(spans):
    """Starts that passed a limit: beyond what the docs allow, and by a lapsed machine's work."""
    found, running = Counter(over=0, overByLapsed=0), []
    for span in sorted(spans, key=lambda span: span.start):
        running = [each for each in running if each.end > span.start] + [span]
        beside = [each for each in running if each.pool == span.pool]
        counted = [each for each in beside if not each.node.had_lapsed(span.start)]
        for name, group in ("over", counted), ("overByLapsed", beside):
            if sum(each.weight for each in group) > POOLS[span.pool][0]:
                found[name] += 1
                break
    return found


def holds(condition, timeout):
    with suppress(AssertionError):
        return bool(until(condition, timeout))
    return False


def soak(fleet, seconds, chance, apart):
    ip(f"link set lo up\nlink add hub type bridge\naddr add {SERVER}/24 dev hub\nlink set hub up")
    fleet.env, faults = {}, Counter()
    server = fleet.serve("protected-mode no", host=SERVER)
    nodes = [Node(fleet, number, chance, apart) for number in range(10)]
    for node in nodes:
        until(lambda node=node: " start " in node.log.read_text(), what=node.log.read_text)
    kinds = ["kill_the_sidecar", "long_partition", "set_the_clock", "kill_the_machine", "restart"]
    kinds, ends = cycle([*kinds, "short_partition", "freeze"]), time.monotonic() + seconds
    while time.monotonic() < ends:
        kind, began = next(kinds), time.monotonic()
        faults[kind] += 1
        if kind == "restart":
            server.restart()
            for node in nodes:
                node.await_a_grant()
            continue
        # One that holds the slow pool has the most to lose.
        holders = [
            s.node for node in nodes for s in node.spans() if s.pool == "long" and s.end > began
        ]
        node = chance.choice(holders or nodes)
        getattr(node, kind)()
        node.await_a_grant()
        node.out_of_touch.append((began, time.monotonic()))

    for node in nodes:
        node.log.with_suffix(".stop").touch()
    stuck = not holds(lambda: all(node.worker.poll() is not None for node in nodes), 60)
    leaked = not holds(lambda: len(server.keys()) <= 1, 2 * TTL)
    records = [record for node in nodes for record in node.records()]
    events = Counter(record[3] for record in records)
    errors = [line for node in nodes for line in node.machine.log() if line["level"] == "error"]
    return {
        "granted": events["start"],
        "cancelled": events["cancelled"],
        "faults": faults,
        **over_grants(span for node in nodes for span in node.spans()),
        "failed": [record[4] for record in records if record[3] == "failed"][:5] + errors[:5],
        "stuck": stuck,
        "leaked": leaked,
    }


def main(seconds="120", seed="1", apart=None):
    if not os.environ.get(PRIVATE):
        again = ["unshare", "--map-root-user", "--net", *sys.orig_argv]
        os.execvpe("unshare", again, os.environ | {PRIVATE: "1"})
    with tempfile.TemporaryDirectory() as folder:
        fleet = Fleet(Path(folder))
        try:
            report = soak(fleet, float(seconds), random.Random(seed), apart)
        finally:
            fleet.close()
    print(json.dumps(report))
    sys.exit(", ".join(n for n in ("over", "failed", "stuck", "leaked") if report[n]) or None)


if __name__ == "__main__":
    main(*sys.argv[1:])
