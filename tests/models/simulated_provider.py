"""The gates alone, between simulated agents and a simulated provider, on a clock of events.

Agents retry as opencode v1 does, which has the fewest attempts. They give up at once on a 403.
"""

import heapq
import random
from collections import Counter, deque
from dataclasses import dataclass
from itertools import count

from opencode_permits._facts import Request as Fact
from opencode_permits._models.hosted.gates import Gates
from opencode_permits._models.resends import History, verdict_for
from opencode_permits._outcome import Meaning, Refusal, Resend

ATTEMPTS = 6
FACT = Fact(kind="request", lineage=["s"], purpose="p", provider="p", model="m", attempts=ATTEMPTS)
CAP, BARE = Refusal(Meaning.CAP, None, 403), Refusal(Meaning.QUOTA, None, 429)
OVERLOAD = Refusal(Meaning.OVERLOAD, None, 529)


@dataclass
class Request:
    model: str
    left: int
    history: History = History()  # noqa: RUF009 (it is a tuple)


class Run:
    """`refuses(run, model)` is the provider: it gives a Refusal, or None to serve the request."""

    def __init__(self, seed, refuses, models=("m",) * 16, requests=10**6, seconds=(1, 4)):
        self.random = random.Random(seed)
        self.refuses, self.seconds = refuses, seconds
        self.gates = Gates()
        self.now = 0
        self.serving = Counter()
        self.served_at, self.refused_at, self.sent_at = [], [], []
        self.lost = 0
        self.levels = []
        self._queue = deque(Request(model, requests) for model in models)
        self._in_doubt = {}
        self._events, self._order, self._reviews = [], count(), set()

    def until(self, end):
        self._dispatch()
        while self._events and self._events[0][0] <= end:
            self.now, _, event = heapq.heappop(self._events)
            event()
            self._dispatch()
        return self

    def peak(self, start, end):
        return max((level for at, level in self.levels if start <= at <= end), default=0)

    def limit(self, pool="m"):
        return self.gates.at(pool).limit.proven

    def _after(self, delay, event):
        heapq.heappush(self._events, (self.now + delay, next(self._order), event))

    def _dispatch(self):
        while True:
            review = self.gates.review(self.now, self._has_demand)
            for attempt in review.judged:
                if attempt in self._in_doubt:
                    self._retry(attempt, *self._in_doubt.pop(attempt))
            request = next((r for r in self._queue if self._fits(r, review.rooms)), None)
            if request is None:
                break
            self._queue.remove(request)
            self._send(request)
        if review.next_review and review.next_review not in self._reviews:
            self._reviews.add(review.next_review)
            heapq.heappush(self._events, (review.next_review, next(self._order), lambda: None))

    def _has_demand(self, pool):
        first = next((r for r in self._queue if pool in (r.model, "provider")), None)
        return bool(first and not first.history.failures)

    def _fits(self, request, rooms):
        for pool in {request.model, "provider"} & rooms.keys():
            limit, _, ceiling, _ = rooms[pool]
            in_flight = len(self.gates.at(pool).in_flight)
            if (limit and in_flight >= limit) or (ceiling is not None and in_flight >= ceiling):
                return False
        return True

    def _send(self, request):
        attempt = self.gates.send([request.model, "provider"], self.now, adaptive=True)
        self._after(self.random.uniform(0.01, 0.1), lambda: self._arrive(request, attempt))

    def _arrive(self, request, attempt):
        self.sent_at.append(self.now)
        if refusal := self.refuses(self, request.model):
            self.refused_at.append(self.now)
            self._after(
                self.random.uniform(0.01, 0.1), lambda: self._fail(request, attempt, refusal)
            )
            return
        self.serving[request.model] += 1
        self.served_at.append(self.now)
        self.levels.append((self.now, self.serving.total()))
        length = self.random.uniform(*self.seconds)
        self._after(length * self.random.random(), lambda: self.gates.answering(attempt, self.now))
        self._after(length, lambda: self._succeed(request, attempt))

    def _succeed(self, request, attempt):
        self.serving[request.model] -= 1
        self.gates.end(attempt, None, self.now)
        self._next(request)

    def _next(self, request):
        if request.left > 1:
            following = Request(request.model, request.left - 1)
            self._after(0.2, lambda: self._queue.append(following))

    def _fail(self, request, attempt, refusal):
        self.gates.end(attempt, refusal, self.now)
        if attempt.resend:
            self._retry(attempt, request, refusal)
        else:
            self._in_doubt[attempt] = request, refusal

    def _retry(self, attempt, request, refusal):
        others_succeed = self.gates.others_succeed(attempt, self.now)
        verdict, request.history = verdict_for(
            FACT, request.history, refusal, attempt.resend, others_succeed=others_succeed
        )
        failures, delay = request.history.failures, verdict.own_pause
        gives_up = failures >= ATTEMPTS or (verdict.resend is Resend.NO and refusal.status == 403)
        if gives_up and delay is None:
            self.lost += 1
            return
        delay = delay or (
            0.02 if verdict.resend is Resend.NOW else refusal.wait or 2**failures * 1.1
        )
        join = self._queue.appendleft if request.history.resent else self._queue.append
        self._after(delay, lambda: join(request))


def capped(cap, refusal=CAP):
    """`cap` is a number, or a function of the time."""
    at = cap if callable(cap) else lambda _: cap
    return lambda run, _: refusal if run.serving.total() >= at(run.now) else None


def per_minute(quota, states_wait):
    def refuses(run, _):
        recent = [at for at in run.served_at[-200:] if at > run.now - 60]
        if len(recent) < quota(run.now):
            return None
        return BARE._replace(wait=recent[0] + 60 - run.now if states_wait else None)

    return refuses
