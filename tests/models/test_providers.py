"""Whole runs against providers of every temper, beside no limiter and beside the right number."""

import pytest

from tests.harness.simulation import seeds
from tests.models.simulated_provider import (
    BARE,
    CAP,
    LONG,
    OVERLOAD,
    SHORT,
    WITH_WAIT,
    Run,
    bucket,
    capped,
    down,
    never,
    noise,
    per_minute,
    with_room,
)

NO_REAL_LIMIT = {
    "none": never,
    "headers that say there is room": with_room,
    "noise": noise(0.05),
    "noise of 429s": noise(0.02, BARE),
    "blips": down(3, every=40),
    "outages": down(25, every=150),
    "outages of 429s": down(25, every=150, shape=BARE),
}
REAL_LIMIT = {
    "cap of 1": (capped(1, BARE), {"concurrency": 1}),
    "cap of 3": (capped(3, CAP), {"concurrency": 3}),
    "cap of 8": (capped(8, OVERLOAD), {"concurrency": 8}),
    "cap with a wait": (capped(3, WITH_WAIT), {"concurrency": 3}),
    "bucket": (bucket(20), {"requestsPerMinute": 20}),
    "bucket with no headers": (bucket(20, tells=False), {"requestsPerMinute": 20}),
    "silent bucket": (bucket(20, tells=False, states_wait=False), {"requestsPerMinute": 20}),
    "minute": (per_minute(20, states_wait=True), {"requestsPerMinute": 20}),
    "silent minute": (per_minute(20), {"requestsPerMinute": 20}),
}
# Half of the time in tool calls makes the width vary, which is where a false limit costs most.
DAYS = {
    "short": {"seconds": SHORT, "tools": (0, 8), "steps": 25, "models": "m" * 8},
    "long": {"seconds": LONG, "tools": (0, 20), "steps": 8},
    "waves": {"seconds": (1, 30), "steps": 9, "waves": 70},
}


@pytest.mark.parametrize("seed", seeds(quick=1, slow=1))
@pytest.mark.parametrize("answers", DAYS)
@pytest.mark.parametrize("provider", NO_REAL_LIMIT)
def test_with_no_real_limit_it_is_as_fast_as_no_limiter(provider, answers, seed):
    plain = Run(seed, NO_REAL_LIMIT[provider], None, **DAYS[answers]).until()
    ours = Run(seed, NO_REAL_LIMIT[provider], **DAYS[answers]).until()
    assert (ours.lost, plain.lost) == (0, 0)
    assert ours.took <= 1.1 * plain.took
    assert ours.in_waves <= 1.1 * plain.in_waves


@pytest.mark.parametrize("seed", seeds(quick=1, slow=1))
@pytest.mark.parametrize("answers", [SHORT, LONG], ids=["short", "long"])
@pytest.mark.parametrize("provider", REAL_LIMIT)
def test_with_a_real_limit_it_is_nearly_as_fast_as_the_right_number(provider, answers, seed):
    refuses, limit = REAL_LIMIT[provider]
    right = Run(seed, refuses, {"models": {"p": limit}}, seconds=answers, steps=6).until()
    ours = Run(seed, refuses, seconds=answers, steps=6).until()
    assert (ours.lost, right.lost) == (0, 0)
    assert ours.took <= 1.25 * right.took
