"""How a waiter stands in the ledger while a person has paused new work.

It claims one closed pool in place of its own. To grant nothing at all would be simpler, but light
and nested work must go on, and would find the paused waiters ahead of it in every line. This way
they keep no room here or on a shared server, and whatever explains a wait explains this one too.
"""

from .._ledger import Claim, PoolKey, Room
from .._outcome import Outcome
from .work import Stage


class Pause(PoolKey):
    __slots__ = ()
    descendants_go_first = lends = False
    gives_way = True


PAUSE = Pause("pause:machine")
AWAITED = "`opencode-permits resume`"
"""For people: what a paused waiter waits for."""
CLAIMS = (Claim(PAUSE, None),)
ROOMS: dict[PoolKey, Room] = {PAUSE: Room(ceiling=0, note="since all new work is paused")}

START_AGAIN = Outcome(message="paused")
"""Ends a wait with no grant and no error. The work then finds that it may not start."""


def has_pools_in_hand(waiter: Stage) -> bool:
    """If so it must give them back, or they would lie idle for as long as the pause lasts."""
    return any(each.is_provisional and each.held and each.claims for each in waiter.work.stages)
