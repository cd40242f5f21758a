"""How long `report` and `metrics` take on a large history, from process start to exit."""

import json
import random
import time
from statistics import median

from opencode_permits._store.tallies import DAY, Tally
from tests.history.records import record, wait

from .lab import lab

EVENTS = 1_000_000
_BATCH = 20_000


def _event(number, at, chance, sessions_at_once):
    project = f"/home/someone/work/repository-{chance.randrange(10)}"
    pool = f"pool-{chance.randrange(12)}"
    if number % 10 == 0:
        cost = {"seconds": 20, "cpu_seconds": 50, "most": chance.randrange(10**9), "at": at}
        return [Tally("command", f"make target-{chance.randrange(8)}", project, **cost)]
    if number % 50 == 1:
        return [Tally("refusal", "requests:p/m", reason="cap", at=at)]
    session = number // 2000 + chance.randrange(sessions_at_once)
    project = f"/home/someone/work/repository-{session % 10}"
    seconds = 0.1 + chance.expovariate(1 / 10)
    return wait(pool, seconds, project=project, session=f"ses_{session:026}", at=at)


def _seconds(it, *arguments):
    times = []
    for _ in range(7):
        began = time.perf_counter()
        it.sidecar.cli(*arguments)
        times.append(time.perf_counter() - began)
    return f"{median(times):.2f} s"


def report():
    """In the last case nearly every event has a session of its own, which fills the table."""
    for days, sessions_at_once in ((1, 10), (30, 10), (30, 10**6)):
        with lab() as it:
            file, chance, now = it.sidecar.home / "store.sqlite", random.Random(0), time.time()
            for first in range(0, EVENTS, _BATCH):
                numbers = range(first, first + _BATCH)
                times = (now - 0.99 * days * DAY * (1 - n / EVENTS) for n in numbers)
                events = zip(numbers, times, strict=True)
                record(file, *(_event(n, at, chance, sessions_at_once) for n, at in events))
            since = "report", "--since", f"{days}d"
            waits = json.loads(it.sidecar.cli(*since, "--json").stdout)["waits"]
            yield (
                f"{EVENTS:,} events in {days} d, from {sessions_at_once:,} sessions at once:"
                f" report {_seconds(it, *since)} (goal: 1 s) of {waits:,} waits,"
                f" metrics {_seconds(it, 'metrics')}, file {file.stat().st_size / 1e6:.0f} MB"
            )
