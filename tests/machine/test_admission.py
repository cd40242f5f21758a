"""The machine's pools, against commands whose true use the test knows."""

import random

import pytest

from tests.harness.simulation import admitted, on_a_loop, seeds, settle
from tests.machine.computer import Computer, Fitful, Program

BUDGET = {"memory": "1500MB"}
AUTO = {"memory": "auto", "cpus": "auto", "reserve": "1000MB"}
FOR_EVER = 10**6
TINY = Program(megabytes=10, seconds=2, cores=0)


async def knowing(computer, *lines, **options):
    """A shim whose sidecar has seen each line run as an ordinary `Program`."""
    shim = computer.shim(**options)
    for line in lines:
        await computer.finish([computer.run(shim, line, Program())])
    return shim


@pytest.mark.parametrize(
    "program",
    [Program(), Program(rise=3), Program(detaches=True)],
    ids=["at once", "slowly", "in the background"],
)
@on_a_loop
async def test_a_budget_holds_the_first_time_and_is_filled_the_second(program):
    computer = Computer()
    shims = [computer.shim(machine=BUDGET) for _ in range(2)]
    for _ in range(2):
        jobs = [computer.run(shims[n % 2], f"hog {n}.dat", program) for n in range(9)]
        await computer.finish(jobs)
        if not (program.detaches or program.rise > 1):
            assert computer.most_at_once(jobs) == 3
        assert computer.peak_megabytes(jobs) <= 1500
    assert [job.waited for job in jobs[:3]] == pytest.approx([0] * 3, abs=0.1)


@on_a_loop
async def test_without_the_option_all_run_at_once_and_nothing_is_watched():
    computer = Computer()
    jobs = computer.run_many(computer.shim(), 9, Program())
    await computer.finish(jobs)
    assert (computer.peak_megabytes(jobs), computer.looks) == (3600, 0)


@on_a_loop
async def test_nine_unknown_programs_start_at_once_and_the_guard_holds_them_back():
    computer = Computer()
    jobs = computer.run_many(computer.shim(machine=BUDGET), 9, Program(rise=2), line="hog{}")
    await computer.finish(jobs)
    assert max(job.waited for job in jobs) == 0
    assert computer.peak_megabytes(jobs) < 2400  # of 3,600


@pytest.mark.parametrize("delay", [2, 20])
@on_a_loop
async def test_one_that_idles_and_then_grows_fits_once_it_has_been_seen(delay):
    computer = Computer()
    shim, late = computer.shim(machine=BUDGET), Program(delay=delay, seconds=delay + 3)
    await computer.finish(computer.run_many(shim, 1, late))
    jobs = computer.run_many(shim, 9, late)
    await computer.finish(jobs)
    assert computer.peak_megabytes(jobs) == 1200


@on_a_loop
async def test_light_commands_start_at_once_while_heavy_ones_queue():
    computer = Computer()
    shim = computer.shim(machine=BUDGET)
    await computer.finish([computer.run(shim, "ping", TINY)])
    heavy = computer.run_many(shim, 9, Program(seconds=20))
    await computer.pass_time(5)
    light = [computer.run(shim, line, TINY) for line in ["ls | wc", "ping"] * 20]
    await computer.finish(heavy + light)
    assert {job.waited for job in light} == {0}


@on_a_loop
async def test_a_run_that_failed_at_once_does_not_make_a_kind_light():
    computer = Computer()
    shim, failure = computer.shim(machine=BUDGET), Program(5, seconds=0.01)
    for failures in (5, 10):
        for _ in range(failures):
            await computer.finish(computer.run_many(shim, 1, failure))
        jobs = computer.run_many(shim, 9, Program())
        await computer.finish(jobs)
        assert computer.peak_megabytes(jobs) <= 1500


@pytest.mark.parametrize(("priority", "most"), [("normal", 1), ("low", 9)])
@on_a_loop
async def test_sessions_take_turns_when_commands_start_though_they_do_not_fit(priority, most):
    computer = Computer(megabytes=4000)
    busy, other = computer.shim(machine=AUTO), computer.shim(machine=AUTO, priority=priority)
    await computer.finish(computer.run_many(busy, 1, Program(seconds=1)))
    computer.others = 2900
    await computer.pass_time(2)
    many = computer.run_many(busy, 14, Program(seconds=1))
    await computer.pass_time(1)
    one = computer.run(other, "hog x.dat", Program(seconds=1), "other")
    await computer.finish([one])
    passers = [job for job in many if job.began and one.asked < job.began < one.began]
    assert most - 1 <= len(passers) <= most


@on_a_loop
async def test_a_waiter_for_a_named_pool_wastes_no_memory_and_does_not_starve():
    computer = Computer()
    pools = {"builds": {"concurrency": 1, "commands": ["cargo *"]}}
    shim = computer.shim(machine=BUDGET, pools=pools)
    for line, program in (("cargo build", Program(1400)), ("hog a.dat", Program())):
        await computer.finish([computer.run(shim, line, program)])
    await (holder := computer.machine.run("builds"))
    build = computer.run(shim, "cargo build", Program(1400), "other")
    jobs = computer.run_many(shim, 12, Program())
    await computer.pass_time(6)
    holder.end()
    await computer.finish([build, *jobs])
    assert [job.began < build.began for job in jobs] == [True] * 6 + [False] * 6
    assert computer.peak_megabytes([build, *jobs]) <= 1500


@pytest.mark.parametrize(("cores", "at_once"), [(1, 4), (40, 2)])
@on_a_loop
async def test_unknown_siblings_take_twice_the_cores_at_most(cores, at_once):
    computer = Computer(cores=2)
    program = Program(20, cores=cores)
    jobs = computer.run_many(computer.shim(machine=AUTO), 12, program, timeout=10)
    await computer.pass_time(3)
    assert sum(job.began is not None for job in jobs) == at_once


@pytest.mark.parametrize(("timeout", "at_once"), [(10, 3), (20, 7), (120, 12), (None, 12)])
@on_a_loop
async def test_known_siblings_wait_for_cores_only_to_save_their_timeouts(timeout, at_once):
    computer = Computer(cores=2)
    shim = computer.shim(machine=AUTO)
    await computer.finish(computer.run_many(shim, 1, Program(20)))
    jobs = computer.run_many(shim, 12, Program(20), timeout=timeout)
    await computer.pass_time(1)
    assert sum(job.began is not None for job in jobs) == at_once


@on_a_loop
async def test_a_number_of_cores_is_a_limit_for_all_kinds_together():
    computer = Computer()
    shim = computer.shim(machine={"cpus": 3})
    for _ in range(2):
        jobs = computer.run_many(shim, 6, Program(20), "hog{}")
        await computer.finish(jobs)
    assert computer.most_at_once(jobs) == 3


@on_a_loop
async def test_auto_follows_what_other_programs_leave():
    computer = Computer(megabytes=4000)
    shim = computer.shim(machine=AUTO)
    await computer.finish(computer.run_many(shim, 1, Program()))
    for computer.others, at_once in ((0, 7), (2000, 2), (0, 7)):
        await computer.pass_time(5)
        jobs = computer.run_many(shim, 9, Program())
        await computer.finish(jobs)
        assert computer.most_at_once(jobs) == at_once


@on_a_loop
async def test_under_pressure_only_one_heavy_command_runs():
    computer = Computer()
    computer.pressure = "I/O"
    shim = computer.shim(machine=AUTO)
    jobs = computer.run_many(shim, 4, Program(seconds=20))
    await computer.pass_time(10)
    assert await admitted(*(job.call for job in jobs)) == [True, False, False, False]
    assert "the system reports I/O pressure" in str(shim.heard[-1])
    computer.pressure = None
    await computer.finish(jobs)
    assert computer.most_at_once(jobs) == 4


@pytest.mark.parametrize("how", ["&", "opencode killed", "sidecar restarted"])
@on_a_loop
async def test_what_is_left_running_counts_until_it_exits(how, tmp_path):
    computer = Computer(store_file=tmp_path / "store.sqlite")
    first = await knowing(computer, "hog", machine=BUDGET)
    left = computer.run(
        first, "daemon", Program(1300, seconds=8, detaches=how != "opencode killed")
    )
    await computer.pass_time(2)
    if how == "sidecar restarted":
        computer.machine.store.close()
        computer.restart_sidecar(tmp_path / "store.sqlite")
    jobs = computer.run_many(computer.shim(machine=BUDGET), 2, Program(seconds=20), "hog")
    await settle()
    if how == "opencode killed":
        first.connection.close()
    await computer.finish(jobs)
    assert left.ended <= jobs[1].began < left.ended + 0.5


@pytest.mark.parametrize("machine", [BUDGET, AUTO])
@on_a_loop
async def test_heavy_commands_go_one_by_one_past_a_server_that_fills_the_room(machine):
    computer = Computer(megabytes=2500)
    shim = computer.shim(machine=machine)
    await computer.finish(computer.run_many(shim, 1, Program()))
    computer.run(shim, "daemon", Program(1300, FOR_EVER, cores=0, detaches=True))
    await computer.pass_time(7)
    first, second = computer.run_many(shim, 2, Program())
    await computer.finish([first, second])
    assert first.waited < 0.3
    assert first.ended <= second.began < first.ended + 0.3


@on_a_loop
async def test_the_next_starts_when_every_holder_has_idled_for_thirty_seconds():
    computer = Computer()
    shim = await knowing(computer, "hog a.dat", machine=BUDGET)
    computer.run(shim, "waits", Program(1400, FOR_EVER, cores=0))
    await computer.pass_time(1)
    jobs = computer.run_many(shim, 2, Program(seconds=100))
    await computer.finish(jobs)
    assert 29 <= jobs[0].waited < 30
    assert computer.most_at_once(jobs) == 1


@pytest.mark.parametrize("seed", seeds(quick=2, slow=3))
@pytest.mark.parametrize(("share", "is_idle"), [(0.03, True), (0.25, False)])
@on_a_loop
async def test_a_holder_that_polls_is_idle_and_one_that_works_in_fits_is_not(share, is_idle, seed):
    """On a crowded machine, a command that polls is often caught waiting for a core."""
    computer = Computer()
    shim = await knowing(computer, "hog a.dat", machine=BUDGET)
    computer.run(shim, "waits", Fitful(1400, FOR_EVER, share=share, seed=seed))
    await computer.pass_time(1)
    job = computer.run(shim, "hog b.dat", Program())
    await computer.pass_time(60)
    assert (job.began is not None) == is_idle


@on_a_loop
async def test_an_excused_command_still_keeps_its_named_pool():
    computer = Computer()
    pools = {name: {"concurrency": 1, "commands": [name]} for name in "ab"}
    shim = await knowing(computer, *pools, "free", machine=BUDGET, pools=pools)
    for name in pools:
        await computer.machine.run(name)
    computer.run(shim, "waits", Program(1400, FOR_EVER, cores=0))
    await computer.pass_time(1)
    jobs = [computer.run(shim, line, Program()) for line in ["a"] * 80 + ["b", "free"]]
    await computer.pass_time(50)
    assert [job for job in jobs if job.began] == jobs[-1:]


@on_a_loop
async def test_a_dev_server_weighs_only_what_it_uses():
    computer = Computer()
    shim = computer.shim(machine=BUDGET)
    await computer.finish([computer.run(shim, "npm run dev", Program(1400, seconds=3))])
    computer.run(shim, "npm run dev", Program(200, FOR_EVER, cores=0))
    await computer.pass_time(10)
    jobs = computer.run_many(shim, 6, Program())
    await computer.finish(jobs)
    assert computer.most_at_once(jobs) == 3


@on_a_loop
async def test_a_background_watcher_that_fills_the_budget_fails_nothing():
    computer = Computer()
    shim = await knowing(computer, "hog", machine=BUDGET)
    watcher = computer.run(shim, "tsc --watch", Program(1400, FOR_EVER, cores=0.3))
    await computer.pass_time(1)
    shim.update(watcher.call, shell="sh_1")
    job = computer.run(shim, "hog", Program())
    await computer.finish([job], within=80)
    assert job.waited > 10


@on_a_loop
async def test_a_busy_background_shell_keeps_nobody_from_a_number_of_cores_for_ever():
    computer = Computer()
    shim = await knowing(computer, "hog", machine={"cpus": 2})
    busy = computer.run(shim, "miner", Program(300, FOR_EVER, cores=2))
    await computer.pass_time(1)
    shim.update(busy.call, shell="sh_1")
    job = computer.run(shim, "hog", Program())
    await computer.finish([job], within=80)
    assert job.waited > 10


@on_a_loop
async def test_an_agent_does_not_go_first_for_being_started_by_a_heavy_command():
    computer, models = Computer(), {"p": {"concurrency": 1}}
    person = computer.shim(machine=AUTO, models=models)
    batch = computer.run(person, "./batch.sh", Program(300, FOR_EVER))
    await computer.pass_time(2)
    nested = computer.shim(under=batch.leases, models=models)
    requests = [nested.request(["a"]), person.request(["me"]), nested.request(["b"])]
    await settle()
    requests[0].end()
    assert await admitted(*requests[1:]) == [True, False]


@on_a_loop
async def test_a_nested_agents_commands_have_their_own_weight_and_count_once():
    computer = Computer()
    agent = Program(300, FOR_EVER, cores=0.2)
    outer = computer.run(
        computer.shim(machine=BUDGET | {"memory": "1600MB"}), "opencode run", agent
    )
    await computer.pass_time(2)
    inner = computer.shim(under=outer.leases, machine={"memory": "1600MB"})
    jobs = computer.run_many(inner, 9, Program())
    await computer.finish(jobs)
    assert computer.most_at_once(jobs) == 3
    # These cannot fit until their parent ends, which it will not before they have run.
    for _ in range(2):
        jobs = computer.run_many(inner, 2, Program(1500, seconds=20), "huge {}.dat")
        await computer.finish(jobs)
        assert (jobs[0].waited, computer.most_at_once(jobs)) == (pytest.approx(0, abs=0.3), 1)


@on_a_loop
async def test_a_machine_that_does_not_answer_holds_nothing_up_for_ever():
    computer = Computer()
    computer.answers.clear()
    shim = computer.shim(machine=AUTO)
    jobs = computer.run_many(shim, 3, Program())
    await computer.finish(jobs, within=30)
    assert "cannot measure the machine" in str(shim.heard)


@on_a_loop
async def test_nothing_is_watched_once_the_last_process_has_gone():
    computer = Computer()
    shim = computer.shim(machine=AUTO)
    computer.run(shim, "daemon", Program(100, 30, cores=0, detaches=True))
    computer.run(shim, "ls", TINY)
    await computer.pass_time(40)
    looks = computer.looks
    await computer.pass_time(1000)
    assert (computer.looks, computer.clock.next_alarm()) == (looks, None)


@on_a_loop
async def test_costs_outlast_the_sidecar_until_a_reset(tmp_path):
    async def first_three_waits(computer):
        jobs = computer.run_many(computer.shim(machine=BUDGET), 3, Program(), "hog secret{}")
        await computer.finish(jobs)
        computer.machine.store.close()
        return max(job.waited for job in jobs)

    file = tmp_path / "store.sqlite"
    assert await first_three_waits(Computer(store_file=file)) > 0.5
    assert b"secret" not in file.read_bytes()
    computer = Computer(store_file=file)
    assert await first_three_waits(computer) == 0
    computer.machine.services.machine.forget("memory:machine")
    assert await first_three_waits(computer) > 0.5


@on_a_loop
async def test_an_edit_to_the_options_reaches_running_and_queued_commands():
    computer = Computer()
    shim = await knowing(computer, "hog", machine=BUDGET)
    shim.configure({})
    computer.run(shim, "big", Program(1300, seconds=100))
    await computer.pass_time(1)
    shim.configure({"machine": BUDGET})
    job = computer.run(shim, "hog", Program())
    await computer.pass_time(20)
    assert job.began is None
    shim.configure({})
    assert await admitted(job.call) == [True]


@pytest.mark.parametrize("seed", seeds(quick=3, slow=9))
@on_a_loop
async def test_known_commands_keep_any_budget_and_all_finish(seed):
    chance = random.Random(seed)
    computer = Computer(megabytes=4000, cores=chance.choice([2, 8]))
    machine = chance.choice([{"memory": "3000MB", "cpus": 6}, AUTO])
    pools = {"one": {"concurrency": 1, "commands": ["p0 *", "p1 *"]}}
    shims = [computer.shim(machine=machine, pools=pools) for _ in range(3)]
    programs = [
        Program(
            megabytes=chance.uniform(60, 2500),
            seconds=chance.uniform(4, 9),
            cores=chance.choice([0.3, 1, 4]),
            delay=chance.choice([0, 0, 1.5]),
            rise=chance.uniform(0.1, 2),
        )
        for _ in range(5)
    ]
    for n, program in enumerate(programs):
        await computer.finish([computer.run(shims[0], f"p{n} a.dat", program)])
    jobs = []
    for _ in range(30):
        n = chance.randrange(5)
        jobs.append(computer.run(chance.choice(shims), f"p{n} b.dat", programs[n]))
        await computer.pass_time(chance.choice([0, 0, 0.1, 3]))
        if jobs[-1].began is None and chance.random() < 0.2:
            jobs.pop().call.end()
    await computer.finish(jobs)
    assert computer.peak_megabytes(jobs) <= 3000
    assert not computer.machine.scheduler.busy
