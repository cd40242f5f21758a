"""Which conversations have a place in a server's cache, and who may take one.

Theory of operation: a server makes room by dropping the conversation that it used longest ago. We
keep the same list, whose newest entries have the places. A request may go if it has a place, or if
the conversation that it would push out no longer *keeps* its own. One keeps it while it has a
request out, and through a tool call until reading it again would have been cheaper than the wait.

Counting free places would be simpler. But the server does not know which conversation is over, and
would give a newcomer the place of one that is only in a tool call.
"""

from collections import deque
from dataclasses import dataclass, field
from itertools import islice
from math import inf

from ..._recent import Recent
from .visit import Visit

# While others wait, a conversation keeps its place for at least this many requests and seconds,
# and for so many times the cost of reading it. Then it takes its turn, so that nobody starves.
TURN_REQUESTS = 10
TURN_SECONDS = 30.0
_TURN_READINGS = 20
_REMEMBERED = 256
# If two requests end within this time, the server may have seen them end in either order.
_TOGETHER = 0.03


@dataclass(eq=False, slots=True)
class Conversation:
    out: set[Visit] = field(default_factory=set)
    """Its requests that have left our line."""
    in_a_slot: bool = False
    """The server is working on it, and so will not drop it."""
    in_doubt: bool = False
    """A test has pushed somebody out, and the server may have chosen this one."""
    keeps_until: float = -inf
    due_back: float | None = None
    """When its tool call will have outlasted the cost of reading it again."""
    served: float = -inf
    """When it was last at the server."""
    turn_began: float = 0
    turn_requests: int = 0
    prompt: int = 0
    """The tokens that it left in the cache, or 0 if its next request will not repeat them."""

    @property
    def is_new(self) -> bool:
        return self.served == -inf

    def keeps(self, now: float) -> bool:
        return bool(self.out) or now < self.keeps_until


class Conversations:
    def __init__(self) -> None:
        self._all: Recent[tuple[str, bool], Conversation] = Recent(_REMEMBERED)
        self._deciding: set[Visit] = set()  # requests whose hit or miss may end a test
        # While every tool call is a long one, to keep a place would only leave the server idle.
        self._back_in_time = deque([True], maxlen=3)

    def of(self, visit: Visit) -> Conversation:
        return self._all.get(visit.conversation) or Conversation()

    def last_due_back(self) -> float:
        return max((each.due_back or -inf for each in self._all.values()), default=-inf)

    def may_go(self, visit: Visit, places: int, now: float, *, testing: bool) -> bool:
        if self._has_room_for(visit, places, now):
            return True
        if not testing or self._deciding:
            return False
        # A test pushes one conversation out, and its result comes when that one returns.
        outside = islice(reversed(self._all.values()), places, None)
        return self._was_just_pushed_out(visit, places) or not any(c.keeps(now) for c in outside)

    def admit(self, visit: Visit, places: int | None, now: float) -> None:
        mine = self.of(visit)
        if places and (mine.in_doubt or self._was_just_pushed_out(visit, places)):
            self._deciding.add(visit)
        elif places and not self._has_room_for(visit, places, now):
            for each in self._newest(places):
                each.in_doubt = True
        mine.in_doubt = False
        if not places or mine not in self._newest(places):
            mine.turn_began, mine.turn_requests = now, 0
            self._take_a_place(visit, mine, places)
        mine.out.add(visit)

    def send(self, visit: Visit, places: int | None) -> int:
        """Returns how many other conversations have been at the server since this one last was."""
        mine = self.of(visit)
        if not places or mine not in self._newest(places):
            self._take_a_place(visit, mine, places)
        return sum(
            other.served > mine.served or any(each.sent is not None for each in other.out)
            for other in self._all.values()
            if other is not mine
        )

    def answered(self, visit: Visit, places: int | None) -> None:
        """Only now is it surely in its slot, which a newcomer sent sooner might take."""
        self._use(visit, places).in_a_slot = True

    def ended(self, visit: Visit, places: int | None, now: float) -> None:
        mine = self.of(visit)
        mine.out.discard(visit)
        mine.in_a_slot, mine.keeps_until = False, -inf
        if visit.sent is not None:
            self._use(visit, places).served = now
        self._deciding.discard(visit)

    def keep(self, visit: Visit, cost: float, grace: float, now: float, *, wanted: bool) -> None:
        """It is in a tool call. `wanted` says whether others wait for a place."""
        mine = self.of(visit)
        mine.due_back = now + cost + grace
        mine.turn_requests += 1
        if not wanted:
            mine.turn_began, mine.turn_requests = now, 0
        turn = max(TURN_SECONDS, _TURN_READINGS * cost)
        has_the_turn = mine.turn_requests < TURN_REQUESTS or now < mine.turn_began + turn
        if has_the_turn and any(self._back_in_time):
            mine.keeps_until = mine.due_back

    def returned(self, visit: Visit) -> None:
        """One that is back in time keeps its claim for as long as its request waits."""
        mine = self.of(visit)
        if mine.due_back is not None:
            self._back_in_time.append(visit.arrived <= mine.due_back)
            mine.due_back = None
        if visit.arrived < mine.keeps_until:
            mine.keeps_until = inf

    def give_up(self, session: str) -> None:
        if mine := self._all.get((session, False)):
            mine.keeps_until, mine.due_back = -inf, None

    def unloaded(self) -> None:
        """The cache went with the model, so the next misses say nothing of its size."""
        for each in self._all.values():
            each.prompt = 0

    def _use(self, visit: Visit, places: int | None) -> Conversation:
        """It becomes the newest, unless a request that is queued behind it will push it out."""
        mine = self.of(visit)
        if not places or mine in self._newest(places):
            self._all[visit.conversation] = mine
        return mine

    def _take_a_place(self, visit: Visit, mine: Conversation, places: int | None) -> None:
        """Those in a slot move up with it, so that the one who is pushed out is an idle one."""
        for key in reversed(list(islice(reversed(self._all), places or 0))):
            if self._all[key].in_a_slot:
                self._all[key] = self._all[key]
        self._all[visit.conversation] = mine
        mine.in_a_slot = True

    def _newest(self, count: int) -> list[Conversation]:
        return list(islice(reversed(self._all.values()), count))

    def _has_room_for(self, visit: Visit, places: int, now: float) -> bool:
        placed = self._newest(places)
        if len(placed) < places or self.of(visit) in placed:
            return True
        idle = [each for each in placed if not each.in_a_slot]
        if not idle or (len(idle) < places and now < idle[-1].served + _TOGETHER):
            return False  # one that still has a slot may have ended too
        return not any(
            each.keeps(now) for each in idle if each.served <= idle[-1].served + _TOGETHER
        )

    def _was_just_pushed_out(self, visit: Visit, places: int) -> bool:
        mine = self.of(visit)
        return bool(mine.prompt) and mine in self._newest(places + 1)[places:]
