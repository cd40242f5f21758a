"""One model on a local server: its requests, and what they have shown of its width and cache."""

from math import inf
from typing import NamedTuple

from .cache import Reading, Warmth, is_hit
from .conversations import Conversations
from .loaded import Kind, Loaded
from .swaps import Demand
from .visit import Visit
from .width import Width

# What opencode itself takes between two steps. More is allowed once misses have been seen.
_GRACE, _GRACE_AFTER_MISSES = 0.5, 1.0
_LONGEST_KEPT = 120.0
# To hand a slot on takes about 30 ms, which is over 1% of a request that is shorter than this.
_BRIEF = 3.0
_ALIKE_BY_CHANCE = 16  # tokens
_ANSWERS_TO_BE_LISTED = 2


class Ending(NamedTuple):
    prompt: int = 0
    """Tokens by the server's count, if it gave one."""
    cached: int | None = None
    calls_tools: bool = False
    refused: bool = False
    no_room: bool = False
    """It was refused because the model could not be loaded."""


class CacheUse(NamedTuple):
    prompt: int = 0
    cached: int = 0
    is_estimate: bool = False

    def plus(self, more: "CacheUse") -> "CacheUse":
        is_estimate = self.is_estimate or more.is_estimate
        return CacheUse(self.prompt + more.prompt, self.cached + more.cached, is_estimate)


class _Start(NamedTuple):
    depth: int
    queued: bool
    loads: bool
    is_first: bool
    reading: float = 0
    """The seconds until its first token, less those that it may have waited for others."""


class Model:
    def __init__(self, loaded: Loaded) -> None:
        self.loaded = loaded
        self.waiting: dict[Visit, None] = {}
        self.out: dict[Visit, None] = {}
        self.conversations = Conversations()
        self.given: int | None = None
        """A limit that a person has set, which replaces all that is learnt. 0 is no limit."""
        self._reading = Reading()
        self._starts: dict[Visit, _Start] = {}
        self._was_listed, self._answers = not loaded.is_absent, 0
        # What a new conversation finds cached. To find that much again proves nothing.
        self._shared_prefix = 0
        self._last_answer = self._last_end = -inf
        self.forget()

    def forget(self) -> None:
        self.width = Width(narrow=self._is_narrow)
        self._warmth = Warmth()

    def see(self, loaded: Loaded) -> None:
        if loaded.is_absent and not self.loaded.is_absent:
            self.conversations.unloaded()
        was_narrow, self.loaded = self._is_narrow, loaded
        self._was_listed |= not loaded.is_absent
        if was_narrow != self._is_narrow:
            self.forget()

    @property
    def must_load(self) -> bool:
        return self.loaded.is_absent and not self._is_elsewhere

    @property
    def slots(self) -> int | None:
        """None if the server has shown no limit, in which case it may gain from more at once."""
        capacity = self.loaded.capacity
        return self.width.limit or (capacity.slots if capacity else None)

    @property
    def warmth(self) -> Warmth | None:
        if (slots := self.slots) and slots != self._warmth.slots:
            self._warmth.resize(slots)
        return self._warmth if slots else None

    @property
    def places(self) -> int | None:
        return warmth.limit if (warmth := self.warmth) else None

    def demand(self) -> Demand:
        waiting = [visit for visit in self.waiting if not visit.is_paused]
        since = min((visit.arrived for visit in waiting), default=inf)
        has_question = any(visit.is_question for visit in waiting)
        return Demand(bool(self.out), self.conversations.last_due_back(), since, has_question)

    def has_a_slot(self, visit: Visit, now: float) -> bool:
        if self.must_load or self.loaded.kind is Kind.MLX:
            # mlx_lm.server takes more, but two streams at once have crashed the whole machine.
            return not self.out
        # What is only inferred of a server that may be a proxy never holds a person up.
        if visit.is_question and not self._is_narrow:
            return True
        if self.loaded.capacity and self.width.limit is None:
            # A pool keeps to the slots. One waits there, and no more, since a swap waits for it.
            return len(self.out) <= self.loaded.capacity.slots
        return self.width.has_room(len(self.out), now, at_once=visit.is_question)

    def has_a_place(self, visit: Visit, now: float) -> bool:
        if visit.is_question or not (warmth := self.warmth) or warmth.limit is None:
            return True
        # Whom a request pushes out is known only if it is sent at once, and not queued in a pool.
        testing = warmth.may_test(now) and (len(self.out) < warmth.slots or bool(self.width.limit))
        # The first test is decided only after a tool call, so an idle server may read one more.
        places = warmth.limit + (warmth.found is None and not self.out)
        return self.conversations.may_go(visit, places, now, testing=testing)

    def gains_from_a_queue(self, last: Visit, use: CacheUse) -> bool:
        """Whether one request should wait at the server, which is safe if all stay warm.

        A slot stands idle while the next request is sent, and between brief ones that adds up.
        """
        is_brief = (last.ended or 0) - (last.sent or 0) < _BRIEF
        return is_brief and self._warmth.is_roomy and not use.is_estimate

    def join(self, visit: Visit) -> None:
        self.waiting[visit] = None
        self.width.arrived(visit, visit.arrived)
        self.conversations.returned(visit)

    def admit(self, visit: Visit, now: float) -> None:
        self.width.admitted(len(self.out), now)
        self.conversations.admit(visit, self.places, now)
        del self.waiting[visit]
        self.out[visit] = None

    def send(self, visit: Visit, now: float) -> None:
        ahead = [other for other in self.out if other.sent is not None]
        depth = self.conversations.send(visit, self.places)
        queued, is_first = len(ahead) >= (self.slots or 1), self.conversations.of(visit).is_new
        self._starts[visit] = _Start(depth, queued, self.must_load, is_first)
        if not self._states_slots:
            self.width.sent(visit, ahead)
        visit.sent = now

    def answer(self, visit: Visit, now: float) -> None:
        visit.answered = now
        self.conversations.answered(visit, self.places)
        self.width.answered(visit, now)
        start = self._starts[visit]
        began = max(visit.sent or 0, self._last_answer, self._last_end if start.queued else -inf)
        self._last_answer = now
        self._starts[visit] = start._replace(reading=now - began)

    def end(self, visit: Visit, ending: Ending, now: float) -> CacheUse | None:
        """Returns how much of the prompt came from the cache, if that is known."""
        visit.ended, use = now, None
        if visit in self.waiting:
            del self.waiting[visit]
            self.conversations.of(visit).keeps_until = -inf
            return None
        del self.out[visit]
        self.width.ended(visit, now, refused=ending.refused)
        self.conversations.ended(visit, self.places, now)
        start = self._starts.pop(visit, None)
        if start and visit.answered is not None and not ending.refused:
            self._last_end = now
            use = self._judge(visit, start, ending, now)
            if ending.calls_tools:
                self._keep(visit, ending.prompt or visit.tokens, now)
            was_narrow = self._is_narrow
            self._answers += 1
            if was_narrow != self._is_narrow:
                self.forget()
        return use

    @property
    def _is_elsewhere(self) -> bool:
        """The server answers for it and never lists it as loaded, as a proxy would."""
        return not self._was_listed and self._answers >= _ANSWERS_TO_BE_LISTED

    @property
    def _is_narrow(self) -> bool:
        return self.loaded.is_narrow and not self._is_elsewhere

    @property
    def _states_slots(self) -> bool:
        """LM Studio's number is often our guess, and not every engine of its keeps to it."""
        return self.loaded.capacity is not None and self.loaded.kind is not Kind.LM_STUDIO

    def _keep(self, visit: Visit, prompt: int, now: float) -> None:
        cost = min(self._reading.cost(prompt), _LONGEST_KEPT)
        grace = _GRACE_AFTER_MISSES if self._warmth.found else _GRACE
        self.conversations.keep(visit, cost, grace, now, wanted=bool(self.waiting))

    def _judge(self, visit: Visit, start: _Start, ending: Ending, now: float) -> CacheUse | None:
        mine, prompt = self.conversations.of(visit), ending.prompt or visit.tokens
        is_step, counted = visit.purpose == "primary", ending.cached
        # A prompt that opencode has shortened, or the server has cut, begins differently.
        goes_on = is_step and prompt >= mine.prompt and not 0 < self.loaded.cuts_at <= prompt
        old, mine.prompt = mine.prompt * goes_on, prompt * is_step
        if is_step and counted is not None and start.is_first:
            self._shared_prefix = counted + _ALIKE_BY_CHANCE

        cached = self._guess_cached(visit, start, old, prompt) if counted is None else counted
        if cached is None:
            return None
        if old and is_hit(cached, old, self._shared_prefix):
            if self.warmth and cached > self._shared_prefix:
                self.warmth.hit(start.depth, now)
        elif is_step:
            if not start.loads:
                self._reading.learn(prompt - cached, start.reading)
            # Templates drop the reasoning of turns that are over, so a new turn may miss anyway.
            if self.warmth and old and not visit.prompted:
                self.warmth.miss(start.depth, self._reading.cost(prompt), now)
        if counted is None and self.slots is None:
            return None  # a proxy's times say nothing of a cache
        return CacheUse(prompt, min(cached, prompt), is_estimate=counted is None)

    def _guess_cached(self, visit: Visit, start: _Start, old: int, prompt: int) -> int | None:
        # With one slot, all that it waited for others was in the queue.
        most = start.reading if self.slots == 1 else visit.first_token or 0
        return self._reading.guess_cached(old, prompt - old, start.reading, most) if old else 0
