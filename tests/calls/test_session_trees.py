"""Random trees of sessions and processes always finish, and never pass a limit.

Sessions are coroutines that act as opencode's do, and processes as `run` does. What is running is
counted here, by them. In a *tangled* world, processes nest in any order and so can deadlock.
"""

import asyncio
import random
from collections import Counter, defaultdict
from contextlib import asynccontextmanager, contextmanager, suppress
from itertools import count
from typing import NamedTuple

import pytest

from opencode_permits._calls.subagents import Subagents
from opencode_permits._errors import RpcError
from opencode_permits._scheduler import Scheduler, order, party
from opencode_permits._scheduler.lending import Lending
from tests.harness.simulation import Machine, Shim, settle

TURN = "turn:machine"
TOOLS_OF_POOL = {"a": ["a", "ab"], "b": ["b", "ab"], "all": ["*"]}


class Scope(NamedTuple):
    """What a process inherits: its ancestors' ids, and the nearest that holds each pool."""

    ids: tuple = ()
    lenders: tuple = ()

    def under(self, work, *pools):
        return Scope((*self.ids, work.id), (*self.lenders, *((pool, work.id) for pool in pools)))


class World:
    def __init__(self, seed, tangled):
        self.random = random.Random(seed)
        self.tangled = tangled
        names = "step", "subagents", "a", "b", "all", "model", TURN
        limits = self.limits = {name: self.random.choice([1, 1, 2, 3]) for name in names}
        self.options = {
            "tool": {"concurrency": limits["step"]},
            "subagent": {"concurrency": limits["subagents"]},
            "pools": {n: {"concurrency": limits[n], "tools": t} for n, t in TOOLS_OF_POOL.items()},
            "models": {"p": {"concurrency": limits["model"]}},
        }
        self.machine = Machine()
        self.names = map(str, count())
        self.users = defaultdict(Counter)
        self.tasks = []
        self.seen = set()

    async def live(self):
        """Returns all that was seen of: stuck, leaked, failed, borrowed, and "over POOL"."""
        roots = [self.agent(Scope(), sessions=3)]
        roots += [self.process(Scope()) for _ in range(self.random.randrange(4))]
        roots = [asyncio.create_task(root) for root in roots]
        await asyncio.sleep(0)
        for _ in range(self.random.randrange(3)):
            await self.pause(150)
            self.random.choice(self.tasks).cancel()
        await self.machine.pass_time(5000, until=lambda: all(root.done() for root in roots))
        if not all(root.done() for root in roots):
            return self.seen | {"stuck"}
        for task in roots + self.tasks:
            assert task.cancelled() or task.result() is None
        await settle()
        scheduler = self.machine.scheduler
        return self.seen | ({"leaked"} if scheduler.busy or scheduler._order._parties else set())

    async def process(self, scope, pool=None):
        pool = pool or self.random.choice(["a", TURN] + ["b"] * self.tangled)
        work = self.machine.run(pool, self.limits[pool], under=scope.ids, **self.priority())
        async with self.failing(), self.permit(work):
            with self.counted(scope, work.id, pool):
                inner, choice = scope.under(work, pool), self.random.randrange(3)
                await self.work()
                if len(scope.ids) > 3 or (scope.ids and not self.tangled):
                    return
                if choice:
                    await self.agent(inner, sessions=1)
                else:
                    await self.process(inner, None if self.tangled else self.random.choice("ab"))

    async def agent(self, scope, sessions):
        shim, own = Shim(self.options | self.priority(), self.machine, under=scope.ids), []

        def start_session(parents):
            session = self.session(shim, scope, [*parents, next(self.names)])
            own.append(asyncio.create_task(session))
            self.tasks.append(own[-1])
            return own[-1]

        shim.start_session = start_session
        for _ in range(sessions):
            start_session([])
        try:
            while running := [task for task in own if not task.done()]:
                await asyncio.wait(running)
        finally:
            while running := [task for task in own if not task.done()]:
                for task in running:
                    task.cancel()
                with suppress(asyncio.CancelledError):
                    await asyncio.wait(running)

    async def session(self, shim, scope, lineage):
        subagent = shim.begin(lineage, "subagent") if lineage[1:] else None
        async with self.permit(subagent):
            for _ in range(self.random.randint(1, 2)):
                request = shim.request(lineage)
                async with asyncio.TaskGroup() as step, self.failing(), self.permit(request):
                    with self.counted(scope, request.id, "model"), self.active(scope, subagent):
                        # Calls begin while the response is still streaming.
                        for _ in range(self.random.randrange(4)):
                            step.create_task(self.call(shim, scope, lineage, subagent))
                            await self.pause(4)

    async def call(self, shim, scope, lineage, subagent, inner=False):
        tools = ["a", "b", "ab", "read"] + ["execute", "subagent", "subagent"] * (not inner)
        tool = self.random.choice(tools if len(lineage) + len(scope.ids) < 4 else tools[:4])
        background = tool == "subagent" and self.random.random() < 0.3
        work = shim.begin(lineage, "call", tool=tool, inner=inner, background=background)
        async with self.failing(), self.permit(work):
            with self.counted(Scope(), work.id, *[] if inner else [f"step {lineage[-1]}"]):
                if tool == "execute":
                    async with asyncio.TaskGroup() as code:
                        for _ in range(2):
                            code.create_task(self.call(shim, scope, lineage, subagent, inner=True))
                elif tool == "subagent":
                    child = shim.start_session(lineage)
                    if not background:
                        await asyncio.wait([child])
                else:
                    await self.command(scope, subagent, work, tool)

    async def command(self, scope, subagent, work, tool):
        pools = [pool for pool, tools in TOOLS_OF_POOL.items() if {tool, "*"} & set(tools)]
        with self.counted(scope, work.id, *pools), self.active(scope, subagent):
            await self.work()
            if len(scope.ids) < 3 and self.random.random() < 0.15:
                outer = scope.under(subagent, "subagents") if subagent else scope
                inner = outer.under(work, *pools)
                await self.process(inner, None if self.tangled else self.random.choice(pools))

    @asynccontextmanager
    async def permit(self, work):
        try:
            if work:
                await work
            yield
        finally:
            if work:
                work.cancel()
                work.end()

    @asynccontextmanager
    async def failing(self):
        try:
            yield
        except RpcError as error:
            self.seen.add("failed" if "in a deadlock" in str(error) else str(error))

    def active(self, scope, subagent):
        return self.counted(scope, subagent and subagent.id, *["subagents"] * bool(subagent))

    @contextmanager
    def counted(self, scope, user, *pools):
        """A pool that an ancestor holds counts as that ancestor's one permit."""
        keys = [(pool, dict(scope.lenders).get(pool)) for pool in pools]
        for pool, lender in keys:
            self.users[pool, lender] += Counter([user])
            self.seen |= {"borrowed"} if lender else set()
            if len(self.users[pool, lender]) > (1 if lender else self.limits[pool.split()[0]]):
                self.seen.add(f"over {pool}")
        try:
            yield
        finally:
            for key in keys:
                self.users[key] -= Counter([user])

    def priority(self):
        return self.random.choice([{}, {}, {"priority": "high"}, {"priority": "low"}])

    async def work(self):
        """Sometimes for longer than a deadlock may last, which a mere wait must outlive."""
        await self.pause(12)
        if self.random.random() < 0.1:
            await self.machine.clock.sleep(self.random.choice([1, 15]))

    async def pause(self, most):
        for _ in range(self.random.randrange(most + 1)):
            await asyncio.sleep(0)


def seen_in(seeds, tangled=False):
    """How many worlds showed each thing."""

    async def live(seed):
        return await World(seed, tangled).live()

    return Counter(thing for seed in range(seeds) for thing in asyncio.run(live(seed)))


@pytest.mark.parametrize("worlds", [30, pytest.param(200, marks=pytest.mark.slow)])
def test_trees_that_nest_in_one_order_all_finish_within_their_limits_and_none_fails(worlds):
    assert seen_in(worlds).keys() == {"borrowed"}


@pytest.mark.slow
def test_tangled_trees_all_finish_within_their_limits_because_some_waiters_fail():
    assert seen_in(100, tangled=True).keys() == {"borrowed", "failed"}


def test_trees_finish_even_if_every_grant_makes_a_lower_priority_due(monkeypatch):
    monkeypatch.setattr(order, "MOST_PASSES", 1)
    monkeypatch.setattr(party, "MOST_PASSES_IN_A_TREE", 1)
    assert seen_in(30).keys() == {"borrowed"}


def test_control_without_the_search_for_cycles_they_deadlock(monkeypatch):
    monkeypatch.setattr(Scheduler, "_watch_for_cycles", lambda _: None)
    assert "stuck" in seen_in(10, tangled=True)


def test_control_without_lending_waiters_fail(monkeypatch):
    monkeypatch.setattr(Lending, "resolve", lambda _, work, claims: claims)
    assert "failed" in seen_in(10)


def test_control_a_parent_that_keeps_its_slot_deadlocks(monkeypatch):
    monkeypatch.setattr(Subagents, "start_child", lambda *_: None)
    assert "stuck" in seen_in(5)


def test_control_subagents_without_slots_pass_the_limit(monkeypatch):
    monkeypatch.setattr(Subagents, "add", lambda *_: None)
    assert "over subagents" in seen_in(10)
