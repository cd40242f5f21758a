"""allow, pause, limit, forget and the stop of a leftover, on the simulated sidecar."""

import asyncio

import pytest

from opencode_permits._config.overrides import load_overrides, load_temporary
from opencode_permits._errors import RpcError
from opencode_permits._rpc.server import Server
from tests.harness.simulation import Machine, Peer, Shim, admitted, on_a_loop, settle
from tests.machine.computer import Computer, Program

BUILDS = {"builds": {"concurrency": 1, "commands": ["cargo *"]}}
BUDGET = {"memory": "1000MB"}
LONG = Program(700, seconds=100, rise=2)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENCODE_PERMITS_HOME", str(tmp_path))


def call(machine, method, **params):
    return Peer(machine).call(method, **params)


def allow(machine, work):
    listing = call(machine, "lease.list")
    key = next(row.key for row in listing.leases + listing.waiting if row.id == work.id)
    return call(machine, "lease.allow", key=key).started


def used(machine):
    return {row.name: row.used for row in call(machine, "lease.list").pools}


def restarted():
    machine = Machine()
    machine.services.steering.restore(load_overrides(), load_temporary())
    return machine


@on_a_loop
async def test_an_allowed_call_passes_every_stage_is_counted_and_is_never_paused():
    computer = Computer()
    shim = computer.shim(tool={"concurrency": 1}, pools=BUILDS, machine=BUDGET)
    first, second, third = computer.run_many(shim, 3, LONG, "cargo test")
    await computer.pass_time(5)
    assert not allow(computer.machine, first.call)
    assert allow(computer.machine, third.call)
    await computer.pass_time(5)
    assert (second.began, third.began, third.pauses) == (None, 5, [])
    assert used(computer.machine) == {"step:root": 2, "builds": 2, "memory:machine": 1408}
    await computer.finish([first, second, third])
    assert second.began >= third.ended > first.ended
    costs = computer.machine.services.machine._costs
    assert [len(runs) for runs in costs._runs.values()] == [3]


@on_a_loop
async def test_an_allowed_command_does_not_wait_again_after_its_permission_prompt():
    shim = Shim({"pools": BUILDS})
    shim.shell(["a"], "cargo test")
    calls = [shim.shell([session], "cargo test") for session in "bc"]
    await settle()
    allow(shim.machine, calls[0])
    again = []
    for each in calls:
        ticket = shim.connection.client.works[each.id].ticket
        shim.update(each, deferred=True)
        fact = each.fact | {"inner": True}
        again.append(shim.ask("_host.begin", ticket=ticket, held=False, fact=fact))
    assert await admitted(*again) == [True, False]


@pytest.mark.parametrize("by", ["its slot", "a call that waits for its step"])
@on_a_loop
async def test_allowing_a_subagent_counts_its_slot_and_fails_none_of_its_work(by):
    shim = Shim({"subagent": {"concurrency": 1}, "tool": {"concurrency": 1}})
    subagents = [shim.begin(["root", name], "subagent") for name in "abc"]
    works = [shim.shell(["root", name], "ls") for name in "abbc"]
    assert await admitted(*works) == [True, False, False, False]
    assert allow(shim.machine, subagents[1] if by == "its slot" else works[2])
    assert await admitted(*works) == [True, True, by != "its slot", False]
    assert used(shim.machine)["subagent:machine"] == 2


@on_a_loop
async def test_a_request_is_allowed_into_a_closed_pool_and_forget_reopens_it():
    shim = Shim({"models": {"p": {"concurrency": "adaptive"}}})
    await admitted(refused := shim.request(["a"]))
    reply = {"status": 429, "error": "rate limit", "headers": {"retry-after": "60"}}
    shim.ask("_host.finish", id=refused.id, outcome=reply)
    await shim.pass_time(1)
    works = [shim.request([session]) for session in "bc"]
    assert await admitted(*works) == [False, False]
    call(shim.machine, "pool.limit", name="requests:p/m", limit=None)
    assert call(shim.machine, "pool.forget", name="other").pools == {}
    allow(shim.machine, works[1])
    assert await admitted(*works) == [False, True]
    forgotten = call(shim.machine, "pool.forget", name="p")
    assert ("requests:p/m" in forgotten.pools, forgotten.costs) == (True, False)
    assert await admitted(*works) == [True, True]


@on_a_loop
async def test_only_forget_erases_what_commands_cost():
    computer = Computer()
    await computer.finish([computer.run(computer.shim(machine=BUDGET), "make", Program())])
    costs = computer.machine.services.machine._costs
    call(computer.machine, "pool.limit", name="memory:machine", limit=None)
    assert costs._runs
    assert call(computer.machine, "pool.forget").costs
    assert not costs._runs


@on_a_loop
async def test_a_pause_outlasts_the_sidecar_holds_all_but_light_work_and_says_why():
    call(Machine(), "queue.pause")
    machine = restarted()
    options = {"tool": {"concurrency": 1}, "pools": BUILDS, "machine": BUDGET}
    shim = Shim(options | {"models": {"p": {"concurrency": 1}}}, machine)
    held = [shim.shell(["a"], "make"), shim.shell(["b"], "cargo test"), shim.request(["c"])]
    held += [machine.run("turn:machine"), machine.run("other")]
    light = [shim.shell(["a"], "ls"), shim.begin(["b"], "call", tool="read")]
    await machine.pass_time(3600)
    assert await admitted(*held, *light) == [False] * 5 + [True] * 2
    reasons = [row.reason for row in call(machine, "lease.list").waiting]
    assert reasons == ["`opencode-permits resume`, since all new work is paused"] * 5
    for work in light:
        work.end()
    assert allow(machine, held[4])
    assert call(machine, "queue.resume").resumed
    await machine.pass_time(1)
    assert await admitted(*held) == [True] * 5
    assert call(restarted(), "lease.list").queue_paused_ms is None


@on_a_loop
async def test_waiters_keep_their_order_and_their_limit_through_a_pause():
    machine = Machine()
    first, second, third = (machine.run("p", ticket=n) for n in range(3))
    await settle()
    call(machine, "queue.pause")
    first.end()
    newcomer, hasty = machine.run("p"), machine.run("p", timeoutMs=1000)
    await machine.pass_time(2)
    assert await admitted(second, third, newcomer) == [False] * 3
    assert "waiting for `opencode-permits resume`" in str(hasty.exception())
    call(machine, "queue.resume")
    assert await admitted(second, third, newcomer) == [True, False, False]


@on_a_loop
async def test_what_a_running_command_starts_is_not_held_by_a_pause_or_by_paused_work():
    computer = Computer()
    machine, shim = computer.machine, computer.shim(pools=BUILDS, machine=BUDGET)
    await computer.finish([computer.run(shim, "cargo test", Program(700))])
    running = computer.run(shim, "make", LONG)
    await computer.pass_time(5)
    waiter, turn = computer.run(shim, "cargo test", LONG), machine.run("turn:machine")
    await computer.pass_time(1)
    assert (waiter.began, used(machine)["builds"]) == (None, 1)
    call(machine, "queue.pause")
    models = {"models": {"p": {"concurrency": 2}}}
    nested = [
        machine.run("builds", under=[running.call.id]),
        machine.run("other", under=[turn.id]),
        Shim(models, machine, [turn.id, running.call.id]).request(["nested"]),
        Shim(models, machine, [turn.id]).request(["agent"]),
    ]
    assert await admitted(*nested) == [True, True, True, False]
    await computer.finish([running])
    call(machine, "queue.resume")
    await computer.pass_time(1)
    assert waiter.began is None
    nested[0].end()
    await computer.finish([waiter])


@on_a_loop
async def test_a_limit_for_a_while_outlasts_the_sidecar_and_then_gives_way():
    machine = Machine()
    call(machine, "pool.limit", name="p", limit=2)
    call(machine, "pool.limit", name="p", limit=3, forMs=60_000)
    call(machine, "pool.limit", name="q", limit=3, forMs=3_600_000)
    machine = restarted()
    await machine.pass_time(59)
    assert machine.scheduler.overrides == {"p": 3, "q": 3}
    await machine.pass_time(1)
    assert machine.scheduler.overrides == {"p": 2, "q": 3}
    machine.clock.began += 3600
    await machine.pass_time(10)
    assert machine.scheduler.overrides == load_overrides() == {"p": 2}
    assert machine.clock.next_alarm() is None


@pytest.mark.parametrize(("limit", "at_once"), [(1500, 2), (None, 4)])
@on_a_loop
async def test_a_budget_that_is_set_by_hand_holds_under_auto_too(limit, at_once):
    computer, build = Computer(), Program(700, seconds=20)
    shim = computer.shim(machine={"memory": "auto"})
    await computer.finish([computer.run(shim, "make", build)])
    call(computer.machine, "pool.limit", name="memory:machine", limit=limit)
    await computer.finish(jobs := computer.run_many(shim, 4, build, "make"))
    assert computer.most_at_once(jobs) == at_once


@pytest.mark.parametrize(("ignores_term", "fate"), [(False, "stopped"), (True, "killed")])
@on_a_loop
async def test_only_a_leftover_can_be_stopped_and_its_model_is_told(ignores_term, fate):
    computer = Computer()
    shim = computer.shim(machine=BUDGET)
    awaited = computer.run(shim, "make", Program(100, seconds=100))
    await computer.pass_time(5)
    with pytest.raises(RpcError, match="no leftover"):
        call(computer.machine, "leftover.stop", pid=1)
    server = Program(300, 10**6, cores=0, detaches=True, ignores_term=ignores_term)
    left = computer.run(shim, "npm run dev", server)
    await computer.pass_time(5)
    [row] = call(computer.machine, "lease.list").leftovers
    call(computer.machine, "leftover.stop", pid=row.pid)
    await computer.finish([left, awaited])
    assert (left.fate, awaited.fate) == (fate, "finished")
    [note] = [params.text for name, params in shim.heard if name == "_host.note"]
    assert note.endswith("`npm run dev` (left running, pid 1) was stopped by the user.")


@on_a_loop
async def test_a_leftover_keeps_a_sidecar_in_use_and_the_next_can_stop_it_at_once(tmp_path):
    computer = Computer(store_file=tmp_path / "store")
    server = Program(300, 10**6, cores=0, detaches=True)
    left = computer.run(computer.shim(machine=BUDGET), "npm run dev", server)
    await computer.pass_time(700)
    assert Server(computer.machine.services, "token").in_use
    [row] = call(computer.machine, "lease.list").leftovers
    computer.machine.store.close()
    computer.restart_sidecar(tmp_path / "store")
    stop = asyncio.create_task(Peer(computer.machine).handle("leftover.stop", {"pid": row.pid}))
    await settle()
    await computer.pass_time(10)
    await stop
    assert left.fate == "stopped"
    assert not Server(computer.machine.services, "token").in_use


@pytest.mark.parametrize("allowed", [False, True])
@on_a_loop
async def test_the_next_sidecar_does_not_pause_what_was_allowed(tmp_path, allowed):
    computer = Computer(store_file=tmp_path / "store")
    shim = computer.shim(machine=BUDGET)
    await computer.finish(computer.run_many(shim, 1, Program(100, seconds=2)))
    _, second = computer.run_many(shim, 2, Program(2000, 10**6, rise=20))
    await computer.pass_time(7)
    assert second.is_paused
    if allowed:
        assert allow(computer.machine, second.call)
    await computer.pass_time(1)
    computer.machine.store.close()
    computer.restart_sidecar(tmp_path / "store")
    await computer.pass_time(5)
    assert second.is_paused != allowed
