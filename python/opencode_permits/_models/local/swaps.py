"""Which models push each other out of a server's memory, and whose turn it is.

Theory of operation: two models are *rivals* once one was unloaded for the other, or was refused
for want of room beside it. Of two rivals, the one that was started last has the turn. It keeps the
turn while it has work, until a person asks the other or the other has waited long enough. Then its
requests end, no new ones start, and the other is loaded.

A model that is not loaded is started at once if it has no known rival. Until we see what that did,
it counts as a rival of the loaded ones, whose next request would otherwise undo a swap.
"""

from collections.abc import Iterable, Mapping
from math import inf
from typing import NamedTuple

# After this long without a swap, rivals are tried side by side again.
RIVALRY_LASTS = 1800.0
SHORTEST_TURN = 60.0
_LOADS_IN_A_TURN = 20
_LONGEST_LOAD = 60.0
# The server is asked what it has loaded as soon as it answers, and should have said by this time.
_TIME_TO_ASK = 2.0


class Demand(NamedTuple):
    """What one model has to do."""

    in_flight: bool = False
    due_back: float = -inf
    """When the last of its tool calls will have outlasted the cost of reading a prompt again."""
    waiting_since: float = inf
    has_question: bool = False


class Swaps:
    def __init__(self) -> None:
        self.running: frozenset[str] = frozenset()
        # Each pair is the model that came and the one in its way, and lapses at the time given.
        self._rivals: dict[tuple[str, str], float] = {}
        self._suspects: dict[tuple[str, str], float] = {}
        self._started: dict[str, float] = {}
        self._load_takes = 0.0

    def rivals_of(self, model: str, now: float) -> set[str]:
        pairs = (*self._rivals.items(), *self._suspects.items())
        mine = [pair for pair, ends in pairs if model in pair and now < ends]
        return set().union(*mine) - {model}

    def rival_in_the_way(
        self, model: str, demands: Mapping[str, Demand], now: float, *, is_question: bool
    ) -> str | None:
        mine = demands[model]
        for rival in sorted(self.rivals_of(model, now)):
            theirs = demands.get(rival, Demand())
            # If neither has had a turn, it goes to the one that has waited longer.
            my_claim = self._start_of(model), -mine.waiting_since, model
            if (self._start_of(rival), -theirs.waiting_since, rival) > my_claim:
                # To swap during a tool call would cost two loads besides.
                under_way = now < theirs.due_back + 2 * self._load_takes
                has_work = under_way or theirs.waiting_since < inf
                if theirs.in_flight or (has_work and not self._is_due(mine, rival, now)):
                    return rival
            elif self._is_due(theirs, model, now) and not is_question:
                return rival
        return None

    def start(self, model: str, now: float, *, may_push_out: Iterable[str]) -> None:
        """A request has been let through."""
        for other in may_push_out:
            self._suspects[model, other] = now + _LONGEST_LOAD
        latest = max(map(self._start_of, self.rivals_of(model, now)), default=-inf)
        if latest >= self._start_of(model):
            self._started[model] = max(now, latest + 1e-6)

    def load_ended(self, model: str, seconds: float, now: float) -> None:
        """The request that had it loaded has been answered, or has failed."""
        self._load_takes = min(seconds, _LONGEST_LOAD)
        for pair in [pair for pair in self._suspects if pair[0] == model]:
            self._suspects[pair] = min(self._suspects[pair], now + _TIME_TO_ASK)

    def see(self, running: frozenset[str], now: float) -> int:
        """The server has these models loaded. Returns how many it has swapped in."""
        gone, came = self.running - running, running - self.running
        self.running = running
        for pairs in self._rivals, self._suspects:
            for pair, ends in list(pairs.items()):
                if running.issuperset(pair) or ends <= now:
                    del pairs[pair]
        for model in came:
            self.make_rivals(model, gone, now)
        return len(came) if gone else 0

    def make_rivals(self, model: str, others: Iterable[str], now: float) -> None:
        for other in others:
            self._rivals[model, other] = now + RIVALRY_LASTS

    def refused(self, model: str, in_use: list[str], now: float) -> None:
        """There was no room for it, so the turn stays with those that are loaded."""
        self.make_rivals(model, in_use, now)
        self._started.pop(model, None)
        self._started |= {other: now for other in in_use if other not in self._started}

    def forget(self, model: str) -> None:
        self._rivals = {pair: ends for pair, ends in self._rivals.items() if model not in pair}

    def _start_of(self, model: str) -> float:
        return self._started.get(model, -inf)

    def _is_due(self, demand: Demand, after: str, now: float) -> bool:
        turn = max(SHORTEST_TURN, _LOADS_IN_A_TURN * self._load_takes)
        return demand.has_question or now >= max(demand.waiting_since, self._start_of(after)) + turn
