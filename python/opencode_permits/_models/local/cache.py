"""How many conversations a server keeps warm, and what it costs to read one again.

Theory of operation: a request that goes on with a conversation either finds the last prompt in the
cache or does not. Its *depth* is the number of other conversations that were served in between.
A hit at some depth shows room for more than that many, and a miss shows room for no more.

Each slot keeps a conversation, so that is the first guess. One conversation more is let in as a
test. If those that it pushed out still hit, the server parks prompts somewhere, and there is no
limit until misses show one. A test that fails costs two misses, so the next is put off until that
is a small share of the time.
"""

from collections import deque
from math import inf

# A prompt's end is often read again, as when a template rewrites the last answer.
_LOST_IN_A_HIT, _SHARE_LOST_IN_A_HIT = 32, 0.2
# One miss may only mean that opencode has pruned the conversation.
_MISSES_TO_BELIEVE = 2
_SHORTEST_PAUSE = 60.0
_READINGS_BETWEEN_TESTS = 40
# A first token that comes sooner than this shows nothing, and cost nothing.
_NOISE = 0.1


class Reading:
    """The speed at which the server reads a prompt that it does not have."""

    def __init__(self) -> None:
        self._seconds_per_token: deque[float] = deque(maxlen=5)

    def learn(self, tokens: int, seconds: float) -> None:
        self._seconds_per_token.append(seconds / max(tokens, 1))

    def cost(self, tokens: int) -> float:
        """By the slowest of the last readings, since the others may have shared a prefix."""
        return tokens * max(self._seconds_per_token, default=0)

    def guess_cached(self, old: int, new: int, least: float, most: float) -> int | None:
        """For a server that does not count: all `old` tokens, or none, or None if it is unclear.

        The reading took between `least` and `most` seconds.
        """
        if not self._seconds_per_token:
            return None
        bound = max(self.cost(new + old // 3), _NOISE)
        if most < bound and new < 2 * old:
            return old
        return 0 if least >= bound and new < old else None


def is_hit(cached: int, old: int, shared: int) -> bool:
    """Judged by the conversation's own part, since what all share is found in any case."""
    return old - cached <= max(_LOST_IN_A_HIT, _SHARE_LOST_IN_A_HIT * (old - shared))


class Warmth:
    def __init__(self) -> None:
        self.slots = 1
        self.found: int | None = None
        """The limit, once misses have shown that there is one."""
        self.is_roomy = False
        self._test_at = -inf
        self._deep_hits = 0
        self._misses = 0
        self._misses_alone = 0

    @property
    def limit(self) -> int | None:
        """None too for a server that misses with nobody in between, since no order would help."""
        if self.is_roomy or self._misses_alone >= _MISSES_TO_BELIEVE:
            return None
        return self.found or self.slots

    def resize(self, slots: int) -> None:
        self.slots, self.found, self._test_at = slots, None, -inf

    def may_test(self, now: float) -> bool:
        return now >= self._test_at

    def hit(self, depth: int, now: float) -> None:
        self._misses_alone = 0
        if depth:
            self._misses = 0
        if self.limit is None or depth < self.limit:
            return
        # With several slots we cannot be sure whom the test pushed out, so one hit may be luck.
        self._deep_hits += 1
        if self._deep_hits >= min(self.slots, 2):
            self._deep_hits, self._test_at = 0, now
            if self.found is None:
                self.is_roomy = True
            else:
                self.found += 1

    def miss(self, depth: int, cost: float, now: float) -> None:
        limit = self.limit
        if depth == 0:
            self._misses_alone += 1
        elif limit is None or depth <= limit + 1:
            self._deep_hits = 0
            self._test_at = now + max(_SHORTEST_PAUSE, _READINGS_BETWEEN_TESTS * cost)
            self.found = limit or self.found
            self._misses += limit is None or depth < limit
            if self._misses >= _MISSES_TO_BELIEVE:
                # Each step down costs misses, so it goes halfway. Tests find the way back up.
                self.found = min(depth, max(self.slots, (depth + 1) // 2))
                self.is_roomy, self._misses = False, 0
