"""Crowds of waiters: many processes that lose their sidecar, and many callers in one process."""

import subprocess
import sys
import time
from functools import partial
from statistics import median

from tests.harness.crowd import Crowd
from tests.harness.wait import until

from .lab import lab
from .ratios import in_pairs, pair_by_pair

RUNS, LIMIT = 220, 2  # these take about 4 GB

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
        runs = list(in_pairs(partial(gaps, kind, 10_000), partial(gaps, kind, 100), 4))
        ratio = pair_by_pair([(median(many), median(few)) for many, few in runs], "1.5x", "ms")
        slowest = max(max(many) for many, _ in runs)
        yield f"Python client, 10,000 {kind}, with 100: {ratio}; the slowest {slowest:.0f} ms"
