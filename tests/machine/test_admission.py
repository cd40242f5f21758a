"""The machine's pools, against commands whose true use the test knows."""

import random

import pytest

from tests.harness.simulation import admitted, on_a_loop, settle
from tests.machine.computer import Computer, Fitful, Program

BUDGET = {"memory": "1500MB"}
AUTO = {"memory": "auto", "cpus": "auto", "reserve": "1000MB"}
FOR_EVER = 10**6
TINY = Program(megabytes=10, seconds=2, cores=0)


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
async def test_nine_unknown_programs_keep_a_budget_too():
    computer = Computer()
    jobs = computer.run_many(computer.shim(machine=BUDGET), 9, Program(), line="hog{}")
    await computer.finish(jobs)
    assert computer.peak_megabytes(jobs) == 1200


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
async def test_waves_double_while_they_stay_small():
    computer = Computer()
    jobs = computer.run_many(computer.shim(machine=AUTO), 15, Program(10, 20, cores=0))
    await computer.finish(jobs)
    waves = [round(job.waited / 0.6) for job in jobs]
    assert waves == [0] + [1] * 2 + [2] * 4 + [3] * 8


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


@on_a_loop
async def test_one_dear_run_of_a_kind_is_forgotten_after_many_cheap_ones():
    computer = Computer()
    shim, cheap = computer.shim(machine=BUDGET), Program(8, seconds=0.3)
    for program in [Program(1200, seconds=30)] + [cheap] * 45:
        await computer.finish([computer.run(shim, "python -c x", program)])
    computer.run(shim, "cargo build", Program(1490, seconds=100))
    await computer.pass_time(3)
    assert await admitted(computer.run(shim, "python -c y", cheap).call) == [True]


@on_a_loop
async def test_a_command_that_cannot_be_seen_keeps_the_weight_that_was_guessed():
    computer = Computer()
    jobs = computer.run_many(computer.shim(machine=BUDGET), 6, Program(seconds=25), "sudo hog{}")
    for job in jobs:
        job.leases = ["lost"]
    computer.jobs = []
    await computer.finish(jobs)
    assert computer.most_at_once(jobs) == 3


@pytest.mark.parametrize(("priority", "most"), [("normal", 2), ("low", 10)])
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
    assert most - 1 <= sum(job.began is not None and job.began < one.began for job in many) <= most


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


@on_a_loop
async def test_auto_allows_twice_the_cores():
    computer = Computer(cores=2)
    shim = computer.shim(machine=AUTO)
    for line, cores, at_once in (("one {}.c", 1, 4), ("many {}.c", 40, 2)):
        jobs = computer.run_many(shim, 12, Program(20, cores=cores), line)
        await computer.finish(jobs)
        assert computer.most_at_once(jobs) == at_once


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
async def test_what_is_left_running_counts_until_it_exits(how):
    computer = Computer()
    first = computer.shim(machine=BUDGET)
    left = computer.run(
        first, "daemon", Program(1300, seconds=8, detaches=how != "opencode killed")
    )
    await computer.pass_time(2)
    if how == "sidecar restarted":
        computer.restart_sidecar()
    job = computer.run(computer.shim(machine=BUDGET), "hog", Program())
    await settle()
    if how == "opencode killed":
        first.connection.close()
    await computer.finish([job])
    assert left.ended <= job.began < left.ended + 0.5


@pytest.mark.parametrize("machine", [BUDGET, AUTO], ids=["leftovers", "other programs"])
@on_a_loop
async def test_one_heavy_command_waits_ten_seconds_at_most_and_then_not_at_all(machine):
    computer = Computer(megabytes=2500)
    shim = computer.shim(machine=machine)
    computer.run(shim, "daemon", Program(1300, FOR_EVER, cores=0, detaches=True))
    await computer.pass_time(2)
    first, second = computer.run_many(shim, 2, Program())
    await computer.finish([first, second])
    assert 9 < first.waited <= 10
    assert first.ended + 9 < second.began <= first.ended + 10
    await computer.pass_time(60)
    jobs = computer.run_many(shim, 2, Program())
    await computer.finish(jobs)
    assert (jobs[0].waited, computer.most_at_once(jobs)) == (pytest.approx(0, abs=0.3), 1)


@on_a_loop
async def test_the_next_starts_when_every_holder_has_idled_for_thirty_seconds():
    computer = Computer()
    shim = computer.shim(machine=BUDGET)
    computer.run(shim, "waits", Program(1400, FOR_EVER, cores=0))
    await computer.pass_time(1)
    jobs = computer.run_many(shim, 2, Program(seconds=100))
    await computer.finish(jobs)
    assert 30 <= jobs[0].began < 31
    assert computer.most_at_once(jobs) == 1


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("share", "is_idle"), [(0.03, True), (0.25, False)])
@on_a_loop
async def test_a_holder_that_polls_is_idle_and_one_that_works_in_fits_is_not(share, is_idle, seed):
    """On a crowded machine, a command that polls is often caught waiting for a core."""
    computer = Computer()
    shim = computer.shim(machine=BUDGET)
    computer.run(shim, "waits", Fitful(1400, FOR_EVER, share=share, seed=seed))
    await computer.pass_time(1)
    job = computer.run(shim, "hog", Program())
    await computer.pass_time(60)
    assert (job.began is not None) == is_idle


@on_a_loop
async def test_an_excused_command_still_keeps_its_named_pool():
    computer = Computer()
    pools = {name: {"concurrency": 1, "commands": [name]} for name in "ab"}
    shim = computer.shim(machine=BUDGET, pools=pools)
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
    shim = computer.shim(machine=BUDGET)
    watcher = computer.run(shim, "tsc --watch", Program(1400, FOR_EVER, cores=0.3))
    await computer.pass_time(1)
    shim.update(watcher.call, shell="sh_1")
    job = computer.run(shim, "hog", Program())
    await computer.finish([job], within=80)
    assert job.waited > 10


@on_a_loop
async def test_a_busy_background_shell_fails_nothing_and_keeps_nobody_out_for_ever():
    computer = Computer(cores=2)
    shim = computer.shim(machine=AUTO)
    for name in "ab":
        busy = computer.run(shim, name, Program(300, FOR_EVER, cores=2))
        await computer.pass_time(1)
        shim.update(busy.call, shell=name)
    job = computer.run(shim, "hog", Program())
    await computer.finish([job], within=330)
    assert job.waited > 120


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
    assert computer.most_at_once(jobs) == 1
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
    shim = computer.shim()
    computer.run(shim, "big", Program(1300, seconds=100))
    await computer.pass_time(1)
    shim.configure({"machine": BUDGET})
    job = computer.run(shim, "hog", Program())
    await computer.pass_time(20)
    assert job.began is None
    shim.configure({})
    assert await admitted(job.call) == [True]


@pytest.mark.parametrize("seed", range(12))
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
