"""The real clock, on a monotonic time that the test sets."""

import asyncio

import pytest

from opencode_permits._scheduler import AwakeClock
from tests.harness.simulation import on_a_loop


class Ticked:
    def __init__(self):
        self.real = 0
        self.clock = AwakeClock(lambda: self.real)

    def tick(self, after):
        self.real += after
        self.clock._tick()
        return self.clock.now()


@on_a_loop
async def test_it_leaves_out_a_sleep_but_not_a_quiet_spell():
    ticked = Ticked()
    ticked.real = 100
    assert ticked.clock.now() == 100
    ticked.clock.call_later(30, None)
    assert ticked.tick(0.25) == 100.25
    assert ticked.tick(4000) == 100.25


@pytest.mark.parametrize(
    ("lateness", "least_counted"),
    [([0.15], 0.99), ([0, 0.8], 0.95), ([0, 0, 0, 0.3, 0.05, 1.5], 0.9), ([5], 0.3)],
)
@on_a_loop
async def test_time_passes_when_ticks_are_late_again_and_again(lateness, least_counted):
    ticked = Ticked()
    ticked.clock.call_later(10**6, None)
    for late in lateness * 150:
        counted = ticked.tick(0.25 + late)
    assert least_counted <= counted / ticked.real <= 1


@on_a_loop
async def test_a_stall_long_after_an_overload_is_left_out_again():
    ticked = Ticked()
    ticked.clock.call_later(10**6, None)
    for late in [1] * 10 + [0] * 120:
        before = ticked.tick(0.25 + late)
    assert ticked.tick(30) == pytest.approx(before, abs=0.01)


@pytest.mark.parametrize("sets_its_next_first", [False, True])
@on_a_loop
async def test_an_alarm_that_raises_goes_on_and_does_not_multiply(sets_its_next_first, monkeypatch):
    monkeypatch.setattr("opencode_permits._scheduler.clock._RETRY_AFTER", 0)
    clock, rings, over = AwakeClock(), [], asyncio.Event()

    def review():
        rings.append(clock.next_alarm())
        if len(rings) == 4:
            return over.set()
        if sets_its_next_first:
            clock.call_later(0, review)
        raise KeyError

    clock.call_later(0, review)
    await asyncio.wait_for(over.wait(), 10)
    assert rings == [None] * 4
