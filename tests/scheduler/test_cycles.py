"""Waits that go round through ancestors, one shape at a time."""

from opencode_permits._scheduler.cycles import Cycles
from tests.harness.simulation import Machine, Shim, admitted, on_a_loop

BUILDS = {"pools": {"builds": {"concurrency": 1, "commands": ["make*"]}}}
TURN = "turn:machine"


async def opposite_orders(machine, limit=1):
    a, b = machine.run("a", limit, label="outer a"), machine.run("b", label="outer b")
    await admitted(a, b)
    first = machine.run("b", under=[a.id], label="inner b")
    await machine.pass_time(1)
    return a, b, first, machine.run("a", limit, under=[b.id], label="inner a")


@on_a_loop
async def test_pools_nested_in_opposite_orders_fail_one_waiter_after_ten_seconds():
    machine = Machine()
    _, b, first, second = await opposite_orders(machine)
    await machine.pass_time(9.9)
    assert (first.done(), second.done()) == (False, False)
    await machine.pass_time(0.7)
    assert str(second.exception()) == (
        "gave up after 10.0s in a deadlock: inner a waits for pool a, held by outer a; outer a"
        " started inner b; inner b waits for pool b, held by outer b; outer b started inner a."
        " Try again, and take nested permits in the same order everywhere."
    )
    await machine.pass_time(100)
    b.end()
    assert await admitted(first) == [True]


@on_a_loop
async def test_a_cycle_is_no_deadlock_while_another_holder_will_make_room():
    machine = Machine()
    bystander = machine.run("a", 2)
    _, _, first, second = await opposite_orders(machine, limit=2)
    await machine.pass_time(1000)
    bystander.end()
    assert (await admitted(second), first.done()) == ([True], False)


@on_a_loop
async def test_a_cycle_that_clears_in_time_fails_nobody():
    machine = Machine()
    a, _, first, second = await opposite_orders(machine)
    await machine.pass_time(9)
    a.end()
    await machine.pass_time(1000)
    assert (await admitted(second), first.done()) == ([True], False)


@on_a_loop
async def test_a_call_that_runs_a_turn_and_a_turn_that_wants_its_pool():
    machine = Machine()
    call, turn = Shim(BUILDS, machine).shell(["s"], "make secret"), machine.run(TURN)
    await admitted(call, turn)
    nested = machine.run(TURN, under=[call.id], label="opencode run")
    await machine.pass_time(1)
    agent = Shim(BUILDS, machine, under=[turn.id])
    builds = [agent.shell(["t"], "make") for _ in range(3)]
    await machine.pass_time(11)
    # The builds came later, but all three would have to fail to end this deadlock.
    assert not any(build.done() for build in builds)
    message = str(nested.exception())
    assert "shell in t (/project) waits for pool builds, held by shell in s (/project)" in message
    assert "secret" not in message


@on_a_loop
async def test_a_subagent_that_only_waits_gives_its_slot_to_the_agent_that_it_waits_for():
    machine, options = Machine(), BUILDS | {"subagent": {"concurrency": 1}}
    outer, shim = machine.run("builds"), Shim(options, machine)
    shim.begin(["s", "child"], "subagent")
    build = shim.shell(["s", "child"], "make")
    await admitted(build)
    agent = Shim(options, machine, under=[outer.id])
    subagent, request = agent.begin(["t", "child"], "subagent"), agent.request(["t", "child"])
    await machine.pass_time(1)
    assert await admitted(request, build) == [True, False]
    outer.end()
    assert await admitted(build) == [False]
    request.end(), subagent.end()
    assert await admitted(build) == [True]


@on_a_loop
async def test_a_cycle_is_found_when_its_holders_reach_a_new_sidecar_after_its_waiters():
    machine = Machine()
    machine.scheduler.pause(2)
    waiters = machine.run("b", under=["A"]), machine.run("a", under=["B"])
    await machine.pass_time(1.5)
    machine.run("a", id="A", held=True), machine.run("b", id="B", held=True)
    await machine.pass_time(11)
    assert sorted(waiter.done() for waiter in waiters) == [False, True]


@on_a_loop
async def test_nested_waiters_that_stand_still_are_not_searched(monkeypatch):
    machine, searches = Machine(), []
    turn, _ = machine.run(TURN), machine.run(TURN)
    agent = Shim(BUILDS, machine, under=[turn.id])
    agent.shell(["s"], "make"), agent.shell(["s"], "make")
    await machine.pass_time(1)
    monkeypatch.setattr(Cycles, "remedy", lambda *_: searches.append(1))
    await machine.pass_time(1000)
    assert searches == []
