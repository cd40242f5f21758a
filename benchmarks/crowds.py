"""Crowds of waiters: many processes that lose their sidecar, and many callers in one process."""

import subprocess
import sys
import time
from statistics import median

from tests.harness.crowd import Crowd
from tests.harness.wait import until

from .lab import lab

RUNS, LIMIT = 500, 2

# Prints the time from each of 1,000 releases to the next caller's start. The line keeps its length.
CALLERS = """import asyncio, os, sys, threading, time
import opencode_permits as permits
kind, size, gaps, left = sys.argv[1], int(sys.argv[2]), [], []

def take_turn():
    if left: gaps.append(time.perf_counter() - left.pop())
    if len(gaps) == 1000 or time.monotonic() > end: print(*gaps, flush=True); os._exit(0)
    left.append(time.perf_counter())

def thread():
    while True:
        with permits.pool("p", limit=1): take_turn()

async def task():
    while True:
        async with permits.pool("p", limit=1): take_turn()

async def tasks(): await asyncio.gather(*(task() for _ in range(size)))

with permits.pool("p", limit=1):
    threading.stack_size(1 << 18)
    for job in [thread] * size if kind == "threads" else [lambda: asyncio.run(tasks())]:
        threading.Thread(target=job).start()
    while len(permits.leases()["waiting"]) < size: time.sleep(1)
    end = time.monotonic() + 10
threading.Event().wait()"""


def restart():
    with lab() as it:
        it.sidecar.start()
        crowd = Crowd(it.sidecar, it.probe, RUNS, LIMIT)
        began, old = time.monotonic(), it.sidecar.endpoint
        it.sidecar.process.kill()
        until(lambda: it.sidecar.endpoint not in (None, old), 120)
        listening = time.monotonic() - began
        it.sidecar.await_counts(LIMIT, RUNS, timeout=120)
        back = time.monotonic() - began
        statuses = crowd.finish()
        yield (
            f"{RUNS} waiting `run`s, sidecar killed: the next listens after {listening:.1f} s and"
            f" has them all after {back:.1f} s; {statuses.count(0)} of {len(statuses)} succeed,"
            f" at most {it.probe.peak()} at once (limit: {LIMIT}),"
            f" {'in' if crowd.kept_order() else 'out of'} order"
        )


def client_hand_off():
    def gaps(kind, size):
        with lab() as it:
            it.sidecar.start()
            argv = [sys.executable, "-c", CALLERS, kind, str(size)]
            printed = subprocess.check_output(argv, env=it.sidecar.env, timeout=120)
            return [float(gap) * 1000 for gap in printed.split()]

    for kind in ("tasks", "threads"):
        many, few = gaps(kind, 10_000), gaps(kind, 100)
        yield (
            f"Python client, 10,000 {kind} against 100: {median(many):.2f} ms against"
            f" {median(few):.2f} ms: {median(many) / median(few):.2f}x (goal: 1.5x);"
            f" the slowest {max(many):.0f} ms"
        )
