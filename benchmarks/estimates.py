"""Judges the estimates in `lease.list` by when the waits then end."""

import time
from concurrent.futures import wait
from statistics import median

_PERIOD = 0.25


def judge_estimates(sidecar, working):
    """Every look at every waiter counts, until `working` is done."""
    client, open_looks, looks = sidecar.connect(), {}, []
    while not wait([working], timeout=_PERIOD).done:
        waiting = {row["id"]: row for row in client.call("lease.list")["waiting"]}
        now = time.monotonic()
        for id in open_looks.keys() - waiting.keys():
            looks.append([(said, now - _PERIOD / 2 - at) for said, at in open_looks.pop(id)])
        for id, row in waiting.items():
            open_looks.setdefault(id, []).append((row.get("estimateSeconds"), now))
    ratios = [[said / real for said, real in each if said] for each in looks]
    given, first = [ratio for each in ratios for ratio in each], [r[0] for r in ratios if r]
    if not given:
        return f"no estimate for any of {len(looks)} waits"
    return (
        f"{len(given)} of {sum(map(len, looks))} looks at {len(looks)} waits had an estimate;"
        f" {_within_two(given) / len(given):.0%} of those were within a factor of two (goal: most),"
        f" and so were {_within_two(first)} of {len(first)} first ones;"
        f" the median was {median(given):.2f} of the real wait"
    )


def _within_two(ratios):
    return sum(0.5 <= ratio <= 2 for ratio in ratios)
