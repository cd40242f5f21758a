"""What `lease.list` says of how long a wait will be, against how long it then is."""

import random
import re

import pytest

from opencode_permits._history.estimates import Estimates, roughly
from opencode_permits._ledger import PoolKey, Room
from opencode_permits._scheduler import Timing
from tests.harness.simulation import Machine, Peer, Shim, on_a_loop, seeds, settle
from tests.machine.computer import Computer, Program

BUDGET = {"machine": {"memory": "1000MB"}}
POOL = {"machine": {"memory": "auto"}, "pools": {"p": {"concurrency": 2, "tools": ["shell"]}}}
ONE = {"machine": {"memory": "auto"}, "pools": {"p": {"concurrency": 1, "tools": ["shell"]}}}


def rows(peer):
    listing = peer.call("lease.list")
    return {row.id: row for row in listing.leases + listing.waiting}


async def knowing(options, **programs):
    computer = Computer()
    shim = computer.shim(**options)
    for line, program in programs.items():
        await computer.finish([computer.run(shim, line, program)])
    return computer, shim


@pytest.mark.parametrize("seed", seeds(quick=1, slow=10))
@pytest.mark.parametrize("options", [BUDGET, POOL], ids=["memory", "a named pool"])
@on_a_loop
async def test_most_estimates_are_within_a_factor_of_two(options, seed):
    rng = random.Random(seed)
    kinds = {f"hog{n}": Program(rng.uniform(250, 480), rng.uniform(11, 25)) for n in range(3)}
    computer, shim = await knowing(options, **kinds)
    jobs, told = [], []
    for line in rng.choices(list(kinds), k=10):
        program = Program(kinds[line].megabytes, kinds[line].seconds * rng.uniform(0.7, 1.3))
        jobs.append(computer.run(shim, line, program, session=f"s{rng.randrange(3)}"))
        await computer.pass_time(rng.uniform(0, 2))
    while waiting := [job for job in jobs if job.began is None]:
        now, listed = computer.clock.now(), rows(shim)
        told += [(job, now, listed[job.call.id].estimate_seconds) for job in waiting]
        await computer.pass_time(3)
    good = [bool(said) and 0.5 <= (job.began - at) / said <= 2 for job, at, said in told]
    assert len(good) > 20
    assert sum(good) >= 0.8 * len(good)


@on_a_loop
async def test_an_estimate_counts_down_and_is_dropped_when_the_holder_overruns():
    computer, shim = await knowing(ONE, hog=Program(seconds=40))
    holder, first, second = (computer.run(shim, "hog", Program(seconds=99)).call for _ in range(3))
    await computer.pass_time(10)
    listed = rows(shim)
    assert listed[holder.id].usual_seconds == pytest.approx(40, abs=2)
    assert listed[first.id].reason == "p (1 of 1), behind hog; about 30 s to go"
    assert listed[second.id].estimate_seconds == pytest.approx(70, abs=4)
    await computer.pass_time(45)
    assert [row.estimate_seconds for row in rows(shim).values()] == [None] * 3
    assert rows(shim)[first.id].reason == "p (1 of 1), behind hog"


@on_a_loop
async def test_a_screen_hears_of_each_step_of_a_countdown_and_of_nothing_between():
    shim = Shim({"pools": {"p": {"concurrency": 1, "tools": ["shell"]}}})
    shim.machine.scheduler.set_rooms(shim, {PoolKey("p"): Room(ceiling=0, opens_at=50)})
    shim.shell(["root"], "hog")
    await shim.pass_time(49)
    lines = [str(params) for method, params in shim.heard if method == "_host.waiting"]
    assert [re.findall(r"(\d+) s to go", line)[0] for line in lines] == [
        "45",
        "30",
        "20",
        "15",
        "10",
    ]


@on_a_loop
async def test_there_is_none_behind_a_new_kind_or_a_permission_prompt():
    computer, shim = await knowing(ONE, hog=Program())
    holder, new, last = (computer.run(shim, line, Program()).call for line in ("hog", "new", "hog"))
    await computer.pass_time(1)
    listed = rows(shim)
    assert listed[new.id].estimate_seconds == pytest.approx(3, abs=0.5)
    assert (listed[new.id].usual_seconds, listed[last.id].estimate_seconds) == (None, None)
    shim.update(holder, prompting=True)
    assert rows(shim)[new.id].estimate_seconds is None


@on_a_loop
async def test_a_holder_that_waits_for_memory_ends_that_much_later():
    computer, shim = await knowing(BUDGET | {"tool": {"concurrency": 1}}, hog=Program(800, 20))
    jobs = [computer.run(shim, "hog", Program(800, 20), session) for session in "abb"]
    await computer.pass_time(1)
    assert rows(shim)[jobs[2].call.id].estimate_seconds == pytest.approx(39, abs=3)


@on_a_loop
async def test_a_paused_command_goes_on_when_the_older_one_ends():
    computer, shim = await knowing(BUDGET, hog=Program(700, 8))
    computer.run(shim, "hog", Program(700, 8))
    young = computer.run(shim, "new", Program(700, rise=2))
    await computer.pass_time(3)
    [row], now = shim.call("lease.list").paused, computer.clock.now()
    await computer.finish([young])
    assert row.estimate_seconds == pytest.approx(young.pauses[0][1] - now, abs=1)


@on_a_loop
async def test_a_closed_pool_gives_an_estimate_only_if_it_says_when_it_opens():
    machine = Machine()
    machine.scheduler.set_rooms(machine, {PoolKey("p"): Room(ceiling=0)})
    waiter = machine.run("p")
    await settle()
    assert rows(Peer(machine))[waiter.id].estimate_seconds is None
    machine.scheduler.set_rooms(machine, {PoolKey("p"): Room(ceiling=0, opens_at=90)})
    await machine.pass_time(30)
    assert rows(Peer(machine))[waiter.id].estimate_seconds == 60


@on_a_loop
async def test_a_long_line_is_gone_over_once_and_only_as_far_as_it_is_asked():
    machine, asked = Machine(), []
    for _ in range(300):
        machine.run("p")
    await settle()
    for stage in machine.scheduler.stages:
        stage.work.timing = lambda: asked.append(1) or Timing(5, 5)
    estimates, waiters = Estimates(machine.scheduler), list(machine.scheduler.pools["p"].waiters())
    assert (estimates.of(waiters[2]), len(asked)) == (15, 3)
    assert [estimates.of(waiter) for waiter in waiters] == [*range(5, 1005, 5), *[None] * 99]
    assert len(asked) == 200


def test_the_words_change_only_a_few_times_in_an_hour():
    assert len({roughly(seconds) for seconds in range(3600)}) == 16
    said = [roughly(seconds) for seconds in (0, 12, 70, 100, 3500, 5 * 3600)]
    assert said == ["under 10 s", *(f"about {x}" for x in ("15 s", "1 min", "2 min", "1 h", "5 h"))]
