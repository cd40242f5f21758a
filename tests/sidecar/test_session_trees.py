"""Random trees of sessions, pools and interruptions always finish, and never pass a limit.

Sessions are coroutines that act as opencode's do. What is running is counted here, by them.
"""

import asyncio
import random
from collections import Counter
from contextlib import asynccontextmanager, contextmanager

from opencode_permits._sidecar.subagents import Subagents
from tests.sidecar.fake_shim import FakeShim


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        names = "step", "subagents", "a", "b", "all", "model"
        self.limits = {name: self.random.choice([1, 1, 2, 3]) for name in names}
        pools = {"a": ["a", "ab"], "b": ["b", "ab"], "all": ["*"]}
        self.shim = FakeShim(
            {
                "tool": {"concurrency": self.limits["step"]},
                "subagent": {"concurrency": self.limits["subagents"]},
                "pools": {n: {"concurrency": self.limits[n], "tools": t} for n, t in pools.items()},
                "models": {"p": {"concurrency": self.limits["model"]}},
            }
        )
        self.running = Counter()
        self.at_work = Counter()
        self.sessions = []
        self.overs = []

    async def live(self):
        for _ in range(3):
            self.start_session([])
        for _ in range(self.random.randrange(3)):
            await self.pause(150)
            self.random.choice(self.sessions).cancel()
        for _ in range(30_000):
            if all(session.done() for session in self.sessions):
                break
            await asyncio.sleep(0)
        else:
            return "stuck"
        for session in self.sessions:
            assert session.cancelled() or session.result() is None
        await self.pause(0, least=5)
        return "leaked" if self.shim.desk.ledger.entries else self.overs or "fine"

    def start_session(self, parents):
        self.sessions.append(asyncio.create_task(self.session([*parents, str(len(self.sessions))])))
        return self.sessions[-1]

    async def session(self, lineage):
        async with self.permit(self.shim.begin(lineage, "subagent") if lineage[1:] else None):
            for _ in range(self.random.randint(1, 2)):
                async with asyncio.TaskGroup() as step, self.permit(self.shim.request(lineage)):
                    with self.counted("model", worker=lineage):
                        # Calls begin while the response is still streaming.
                        for _ in range(self.random.randrange(4)):
                            step.create_task(self.call(lineage))
                            await self.pause(4)

    async def call(self, lineage, inner=False):
        tools = ["a", "b", "ab", "read"] + ["execute", "subagent", "subagent"] * (not inner)
        tool = self.random.choice(tools if len(lineage) < 4 else tools[:4])
        background = tool == "subagent" and self.random.random() < 0.3
        work = self.shim.begin(lineage, "call", tool=tool, inner=inner, background=background)
        async with self.permit(work):
            with self.counted(*[] if inner else [("step", lineage[-1])]):
                if tool == "execute":
                    async with asyncio.TaskGroup() as code:
                        for _ in range(2):
                            code.create_task(self.call(lineage, inner=True))
                elif tool == "subagent":
                    child = self.start_session(lineage)
                    if not background:
                        await asyncio.wait([child])
                else:
                    with self.counted(
                        "all", *set(tool) & {"a", "b"} if tool != "read" else [], worker=lineage
                    ):
                        await self.pause(12)

    @asynccontextmanager
    async def permit(self, work):
        try:
            if work:
                await work
            yield
        finally:
            if work:
                self.shim.end(work)

    @contextmanager
    def counted(self, *pools, worker=()):
        subagent = Counter(worker[1:][-1:])
        self.running += Counter(pools)
        self.at_work += subagent
        for pool, used in [*self.running.items(), ("subagents", len(self.at_work))]:
            if used > self.limits[pool if isinstance(pool, str) else pool[0]]:
                self.overs.append(pool)
        try:
            yield
        finally:
            self.running -= Counter(pools)
            self.at_work -= subagent

    async def pause(self, most, least=0):
        for _ in range(least + self.random.randrange(most + 1)):
            await asyncio.sleep(0)


def fates(seeds):
    async def live(seed):
        return await World(seed).live()

    return {seed: fate for seed in range(seeds) if (fate := asyncio.run(live(seed))) != "fine"}


def test_trees_always_finish_and_never_pass_a_limit():
    assert fates(300) == {}


def test_control_a_parent_that_keeps_its_slot_deadlocks(monkeypatch):
    monkeypatch.setattr(Subagents, "start_child", lambda *_: None)
    assert "stuck" in fates(10).values()


def test_control_subagents_without_slots_pass_the_limit(monkeypatch):
    monkeypatch.setattr(Subagents, "add", lambda *_: None)
    assert any("subagents" in fate for fate in fates(10).values())
