"""The guard at full size, judged by the hogs' own logs and by the system's figures."""

import shlex
import subprocess
import time

import psutil

from tests.harness.wait import until

from .lab import guard_counts, lab, peak_memory
from .machine import LINES, begin, warm


def _server(it, host):
    line = it.probe.hog("server", 300, 0, "held", "rate=1000")
    begin(it, host, [f"{line} >/dev/null 2>&1 &"]).result()
    until(lambda: it.probe.growth("server")[0] == 300)
    return it.probe.growth("server")[1]


def _staged(it, line, megabytes_left):
    """A host on a machine that is at its floor once so much more is taken."""
    server = warm(it, {"auto": True}, line).server
    floor = psutil.virtual_memory().available // 10**6 - megabytes_left
    machine = {"floor": f"{floor}MB", "reserve": f"{floor + 300}MB"}
    return it.host({"auto": True, "machine": machine}, line, server), floor


def outgrown():
    """A kind has taken 100 MB. Then four runs grow to 700 MB each, in a budget of 1,000."""
    for line in LINES:
        with lab() as it:
            host = warm(it, {"machine": {"memory": "1000MB"}}, line)
            begin(it, host, [it.probe.hog("small", 100, 2)]).result()
            with peak_memory([host]) as memory:
                begin(it, host, [it.probe.hog(f"a{n}", 700, 3) for n in range(4)]).result()
            done = len(it.probe.finished) - 1
            yield f"{line.line}: {memory.peak / 1e6:,.0f} MB (goal: 1,600), {done} of 4 finish"


def late_growers():
    """Nine first runs idle for 2 s and then take 400 MB, in a budget of 1,500."""
    for line in LINES:
        with lab() as it:
            host = warm(it, {"machine": {"memory": "1500MB"}}, line)
            with peak_memory([host]) as memory:
                begin(it, host, [it.probe.hog(f"a{n}", 400, 3, "late") for n in range(9)]).result()
            yield f"{line.line}: {memory.peak / 1e6:,.0f} MB, {len(it.probe.finished)} of 9 finish"


def runaway():
    """A worker would grow to 3.6 GB at 1 GB/s, beside a server of 300 MB."""
    for line in LINES:
        with lab() as it:
            host, floor = _staged(it, line, 2000)
            server, least = _server(it, host), float("inf")
            leak = it.probe.hog("leak", 3600, 0, "rate=1000")
            prompt = it.model.script([line.shell(leak)], [line.shell("echo on")])
            turn = host.begin(prompt)
            while not turn.done():
                least = min(least, psutil.virtual_memory().available // 10**6)
                time.sleep(0.005)
            note, after = it.model.results(prompt)
            (began, ended), size = it.probe.spans()["leak"], it.probe.growth("leak")[0]
            yield (
                f"{line.line}: gone at {size:,} MB after {ended - began:.1f} s, {floor - least} MB"
                f" under the floor (goal: 500). Server lives: {server.is_running()}. Turn goes on:"
                f" {after.strip() == 'on'}. Model told: {'was stopped at a peak' in note}"
            )


def bystanders():
    """Another program takes the machine 1 GB under the floor, beside a server and commands."""
    for line in LINES:
        with lab() as it:
            host, floor = _staged(it, line, 1500)
            server = _server(it, host)
            steady = begin(it, host, [it.probe.hog("steady", 400, 0, "held", "rate=1000")])
            until(lambda: it.probe.growth("steady")[0] == 400)
            argv = shlex.split(it.probe.hog("other", 1800, 0, "held", "rate=1000"))
            other = subprocess.Popen(argv)
            until(lambda: it.probe.growth("other")[0] == 1800)
            begin(
                it, host, ["python3 -c 'import time; x = b\"x\" * 10**8; time.sleep(5)'"]
            ).result()
            under = floor - psutil.virtual_memory().available // 10**6
            lives = server.is_running() and not steady.done()
            it.probe.let_go()
            steady.result(), other.wait()
            yield f"{line.line}: {under} MB under the floor. All live: {lives}. {guard_counts(it)}"
