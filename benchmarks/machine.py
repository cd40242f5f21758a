"""Commands admitted by memory and cores, judged by their own logs and by the system's figures."""

import shlex
import subprocess
import time
from concurrent.futures import wait
from functools import partial

import psutil

from tests.harness.hosts import V1, V2
from tests.harness.probe import peak
from tests.harness.wait import until

from .bursts import step_time
from .lab import lab, peak_memory
from .ratios import in_pairs, pair_by_pair

AUTO = {"auto": True}
LINES = V2, V1


def warm(it, options, line):
    host = it.host(options, line).start()
    host.turn(it.model.script([line.shell("true")]))
    return host


def begin(it, host, commands, **arguments):
    calls = [(tool, given | arguments) for tool, given in map(host.shell, commands)]
    return host.begin(it.model.script(calls))


def nine_runs():
    budget = {"machine": {"memory": "1500MB"}}
    for name, options, runs in (("no plugin", None, ["a"]), ("1500MB", budget, ["a", "b"])):
        with lab() as it:
            hosts = [warm(it, options, line) for line in LINES]
            for run in runs:
                hogs = [it.probe.hog(f"{run}{n}", 400, 3) for n in range(9)]
                with peak_memory(hosts) as memory:
                    wait([begin(it, host, hogs[n::2]) for n, host in enumerate(hosts)])
                yield (
                    f"{name}, {'first' if run == 'a' else 'second'} time: {it.probe.peak(run)} at"
                    f" once, {memory.peak / 1e6:,.0f} MB, {memory.seconds:.1f} s"
                )


def outside_program():
    """The reserve leaves room for four or five commands, of which the other program takes two."""
    for line in LINES:
        with lab() as it:
            host = warm(it, {"auto": False}, line)
            reserve = f"{psutil.virtual_memory().available // 10**6 - 1900}MB"
            host = it.host(AUTO | {"machine": {"reserve": reserve}}, line, host.server)
            turn = begin(it, host, [it.probe.hog(f"a{n}", 400, 2) for n in range(70)])
            it.probe.await_count(12)
            other = subprocess.Popen(shlex.split(it.probe.hog("other", 800, 12)))
            other.wait()
            it.probe.await_count(len(it.probe.started) + 12)
            host.interrupt(turn.session)
            took, gave = it.probe.spans()["other"]
            spans = it.probe.spans("a").values()
        # Commands that began before it had the memory are not stopped, so they are left out.
        phases = (0, took), (took + 3, gave), (gave, float("inf"))
        counts = [peak([s for s in spans if since < s[0] < to]) for since, to in phases]
        yield "{}: {} at once before, {} meanwhile, {} afterwards".format(line.line, *counts)


def cpu_bound():
    for line in LINES:
        for name, options in (("no plugin", None), ("auto", AUTO)):
            with lab() as it:
                host, began = warm(it, options, line), time.monotonic()
                spinners = [it.probe.hog(str(n), 1, 3, "spins") for n in range(12)]
                begin(it, host, spinners, timeout=10_000).result()
                took = time.monotonic() - began
                longest = max(end - start for start, end in it.probe.spans().values())
                detail = f", {it.probe.peak()} at once, the longest {longest:.1f} s" * bool(options)
                passed = len(it.probe.finished)
                yield f"{line.line}, {name}: {passed} of 12 pass in {took:.0f} s{detail}"


def light_burst():
    """Both sides are projects of one server, since two servers alike differ by more than 5%."""
    for line in LINES:
        with lab() as it:
            plain = warm(it, {"auto": False}, line)
            hosts = it.host(AUTO, line, plain.server), plain
            commands = [f"ls . | grep -c {n}" for n in range(100)]
            sides = (partial(step_time, it, host, commands) for host in hosts)
            pairs = list(in_pairs(*sides, 82))[2:]  # the first two warm the server up
        yield f"{line.line}, 100 light calls, with auto false: " + pair_by_pair(pairs, "1.05x")


def watching():
    def share_of_a_core(seconds=20):
        before = sum(it.sidecar.process.cpu_times()[:2])
        time.sleep(seconds)
        return (sum(it.sidecar.process.cpu_times()[:2]) - before) / seconds

    with lab() as it:
        host = warm(it, AUTO, V2)
        script = it.folder / "serve"
        script.write_text(f"#!/bin/sh\necho >> {it.folder}/up\nsleep 100 & sleep 100\n")
        script.chmod(0o755)
        (it.folder / "up").touch()
        turn = begin(it, host, [str(script)] * 50)
        until(lambda: len((it.folder / "up").read_text()) == 50)
        busy = share_of_a_core()
        host.interrupt(turn.session)
        it.sidecar.await_empty()
        time.sleep(3)
        idle = share_of_a_core()
        host.server.close()
    yield f"50 trees of 3 processes: {busy:.1%} of a core (goal: 3%); afterwards {idle:.2%}"
