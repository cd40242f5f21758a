"""The real clock, on a monotonic time that the test sets."""

from opencode_permits._scheduler import AwakeClock
from tests.simulation.stand_ins import on_a_loop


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
