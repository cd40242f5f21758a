"""Simulated agents and a simulated provider, with the sidecar's real methods between them or none.

Agents retry as opencode v1 does, which has the fewest attempts. They give up at once on a 403.
Every arm of a seed has the same answers, tool calls and bad luck.
"""

import asyncio
import json
import math
import random
from collections import Counter
from typing import NamedTuple

from tests.harness.refusals import TOO_MANY, Shape, anthropic, error
from tests.harness.simulation import Machine, Shim

ATTEMPTS = 6
ADAPTIVE = {"models": {"*": {"concurrency": "adaptive"}}}
CAP, BARE, OVERLOAD = TOO_MANY["kimi"], TOO_MANY["bare-429"], TOO_MANY["anthropic-529"]
WITH_WAIT = anthropic(1)
SHORT, LONG = (1, 4), (10, 60)


class Asking(NamedTuple):
    model: str
    agent: int
    luck: float


class Run:
    """`refuses(run, asking)` is the provider. It gives a Shape, or else the answer's headers."""

    def __init__(self, seed, refuses, options=ADAPTIVE, models="m" * 12, steps=20, **more):
        self.seed, self.refuses, self.steps = seed, refuses, steps
        self.seconds, self.tools = more.get("seconds", SHORT), more.get("tools", (0.1, 0.3))
        self.waves = more.get("waves", 0)
        self.machine = Machine()
        self.clock = self.machine.clock
        self.options, self.models = options, models
        self.serving = Counter()
        self.served_at, self.refused_at, self.levels, self.ended_at = [], [], [], []
        self.lost = self.in_waves = self.most_attempts = 0

    @property
    def now(self):
        return self.clock.now()

    @property
    def took(self):
        assert len(self.ended_at) == len(self.models)
        return max(self.ended_at)

    def until(self, end=10**6):
        asyncio.run(self._run(end))
        return self

    def peak(self, start, end):
        return max((level for at, level in self.levels if start <= at <= end), default=0)

    def refusals(self, start=0.5, end=math.inf):
        """By default, those after the opening burst."""
        return sum(start <= at < end for at in self.refused_at)

    async def _run(self, end):
        self.shim = self.options and Shim(self.options, self.machine)
        agents = [asyncio.create_task(self._work(*each)) for each in enumerate(self.models)]
        await self.clock.advance(end, until=lambda: len(self.ended_at) == len(agents))
        self.limits = {pool: room.limit for pool, room in self.machine.scheduler.rooms.items()}
        for agent in agents:
            agent.result() if agent.done() else agent.cancel()

    async def _work(self, agent, model):
        for step in range(self.steps):
            # Two agents work throughout. In waves, the rest are started together for three steps.
            if self.waves and agent > 1 and step % 3 == 0:
                await self.clock.sleep(max((step // 3 + 1) * self.waves - self.now, 0))
                began = self.now
            dice = random.Random(f"{self.seed} {agent} {step}")
            length, tool = dice.uniform(*self.seconds), dice.uniform(*self.tools)
            if not await self._request(agent, model, length, dice):
                self.lost += 1
                break
            await self.clock.sleep(tool)
            if self.waves and agent > 1 and step % 3 == 2:
                self.in_waves += self.now - began
        self.ended_at.append(self.now)

    async def _request(self, agent, model, length, dice):
        for attempt in range(1, 100):
            work, self.most_attempts = None, max(self.most_attempts, attempt)
            if self.shim:
                await (work := self.shim.request(["root", f"a{agent}"], model=model, attempts=6))
            await self.clock.sleep(dice.uniform(0.01, 0.1))
            reply = self.refuses(self, Asking(model, agent, dice.random()))
            if not isinstance(reply, Shape):
                await self._answer(work, model, length, reply or {}, dice)
                return True
            self.refused_at.append(self.now)
            await self.clock.sleep(dice.uniform(0.01, 0.1))
            if (delay := await self._retry_in(work, reply, attempt)) is None:
                return False
            await self.clock.sleep(delay)
        raise AssertionError("it is sent for ever")

    async def _answer(self, work, model, length, headers, dice):
        self.serving[model] += 1
        self.served_at.append(self.now)
        self.levels.append((self.now, self.serving.total()))
        first_token = length * dice.uniform(0.05, 0.5)
        await self.clock.sleep(first_token)
        if work:
            self.shim.update(work, responding=True, headers=headers)
        await self.clock.sleep(length - first_token)
        self.serving[model] -= 1
        if work:
            self.shim.finish(work)

    async def _retry_in(self, work, shape, attempt):
        headers = dict(shape.headers)
        is_retried, backoff = shape.status != 403, float(headers.get("retry-after", 2**attempt))
        if work:
            reply = {"status": shape.status, "error": json.dumps(shape.body), "headers": headers}
            verdict = await self.shim.ask("_host.finish", id=work.id, outcome=reply)
            if verdict.resend_in_ms:
                return verdict.resend_in_ms / 1000
            is_retried = is_retried or verdict.retry or verdict.retry_later
            backoff = 0.02 if verdict.retry else backoff
        return backoff if is_retried and attempt < ATTEMPTS else None


def never(*_):
    return None


def noise(share, shape=OVERLOAD):
    return lambda _, asking: shape if asking.luck < share else None


def down(lasts, every, shape=OVERLOAD):
    """New requests are refused, while answers that have begun stream on."""
    return lambda run, _: shape if (run.now + 7 * run.seed) % every > every - lasts else None


def with_room(*_):
    told = {"limit": "5", "remaining": "4", "reset": "1s"}
    return {f"x-ratelimit-{name}-requests": value for name, value in told.items()}


def capped(cap, shape=CAP):
    """`cap` is a number, or a function of the time."""
    at = cap if callable(cap) else lambda _: cap
    return lambda run, _: shape if run.serving.total() >= at(run.now) else None


def per_minute(quota, *, states_wait=False):
    def refuses(run, _):
        recent = [at for at in run.served_at[-quota:] if at > run.now - 60]
        if len(recent) < quota:
            return None
        return anthropic(math.ceil(recent[0] + 60 - run.now)) if states_wait else BARE

    return refuses


def bucket(size, *, states_wait=True, tells=True):
    """It refills steadily in a minute."""

    def refuses(run, _):
        level, at = getattr(run, "bucket", (size, 0))
        level = min(level + (run.now - at) * size / 60, size)
        run.bucket = level - (level >= 1), run.now
        left = run.bucket[0]
        told = {"limit": size, "remaining": int(left), "reset": f"{(size - left) * 60 / size:.2f}s"}
        headers = {f"x-ratelimit-{k}-requests": str(v) for k, v in told.items() if tells}
        if level >= 1:
            return headers
        if states_wait:
            headers["retry-after"] = str(math.ceil((1 - level) * 60 / size))
        return BARE._replace(headers=tuple(headers.items()))

    return refuses


def window(seconds):
    """A plan's spent window, as Codex words it."""
    return Shape(429, error("Limit reached", type="usage_limit_reached", resets_in_seconds=seconds))


def spent(start, reset):
    return lambda run, _: window(int(reset - run.now)) if start <= run.now < reset else None
