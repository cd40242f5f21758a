"""Pauses and stops, against commands whose true use the test knows."""

import random

import pytest

from tests.harness.simulation import on_a_loop, seeds
from tests.machine.computer import Computer, Program

FOR_EVER = 10**6
BUDGET = {"memory": "1000MB"}
# On a machine of 4,000 MB.
AUTO = {"memory": "auto", "reserve": "1000MB"}
LEAK = Program(10_000, seconds=10, rise=10)
SERVER = Program(300, FOR_EVER, cores=0, detaches=True)


def told(shim, method="_host.note"):
    """The latest note of each work, or each warning."""
    heard = [params for name, params in shim.heard if name == method]
    if method == "_host.note":
        return {note.id: note.text for note in heard}
    return [notice.message for notice in heard if notice.warning]


async def with_a_small_kind(machine=BUDGET, **computer):
    computer = Computer(**computer)
    shim = computer.shim(machine=machine)
    await computer.finish(computer.run_many(shim, 1, Program(100, seconds=2)))
    return computer, shim


@pytest.mark.parametrize("rise", [0.5, 2, 6])
@pytest.mark.parametrize("detaches", [False, True])
@on_a_loop
async def test_runs_that_outgrow_their_kind_go_on_in_order(rise, detaches):
    computer, shim = await with_a_small_kind()
    jobs = computer.run_many(shim, 4, Program(700, rise + 3, rise=rise, detaches=detaches))
    await computer.finish(jobs)
    assert computer.peak_megabytes(jobs) < 1600
    assert [job.fate for job in jobs] == ["finished"] * 4
    assert [bool(job.pauses) for job in jobs] == [False, True, True, True]
    assert jobs == sorted(jobs, key=lambda job: job.ended)
    assert told(shim)[jobs[3].call.id].startswith("[opencode-permits] ")
    assert "was paused for" in told(shim)[jobs[3].call.id]


@on_a_loop
async def test_control_with_only_cores_limited_nothing_is_touched():
    computer, shim = await with_a_small_kind({"cpus": 8}, megabytes=3000)
    jobs = computer.run_many(shim, 4, Program(700, rise=2))
    await computer.finish(jobs)
    assert (computer.peak_megabytes(jobs), told(shim), computer.offered) == (2800, {}, set())


@on_a_loop
async def test_commands_that_grow_to_their_cost_within_the_room_are_not_paused():
    computer = Computer()
    shim = computer.shim(machine={"memory": "1250MB"})
    for _ in range(2):
        await computer.finish(computer.run_many(shim, 9, Program(rise=0.3)))
    assert [job for job in computer.jobs if job.pauses] == []
    assert computer.offered == set(computer.jobs)


@pytest.mark.parametrize(("timeout", "needs"), [(10, 6), (120, 75), (3, 1.9)])
@on_a_loop
async def test_a_pause_is_kept_inside_what_a_timeout_can_spare(timeout, needs):
    computer, shim = await with_a_small_kind()
    computer.run(shim, "hog a.dat", Program(900, 500))
    job = computer.run(shim, "hog b.dat", Program(700, needs, rise=1), timeout=timeout)
    await computer.finish([job])
    assert (len(job.pauses), job.fate) == (1, "finished")


@on_a_loop
async def test_a_command_that_may_wait_for_a_paused_one_is_not_kept_waiting():
    computer, shim = await with_a_small_kind()
    computer.run(shim, "hog a.dat", Program(900, FOR_EVER, cores=0), timeout=600)
    job = computer.run(shim, "hog b.dat", Program(700, 3, rise=1), timeout=600)
    await computer.finish([job], within=20)
    assert job.pauses


@on_a_loop
async def test_nothing_is_paused_behind_a_server_or_a_small_command_and_an_overrun_is_told():
    computer, shim = await with_a_small_kind()
    computer.run(shim, "serve", SERVER)
    await computer.pass_time(10)
    computer.run(shim, "sleep 100", Program(1, 100, cores=0))
    [job] = computer.run_many(shim, 1, Program(1400, rise=2))
    await computer.finish([job])
    assert (job.pauses, job.fate) == ([], "finished")
    overrun = "`hog …` usually takes 100 MB, and has grown to 1,400 MB, which passes the budget"
    assert overrun in told(shim)[job.call.id]
    assert sum("has grown to" in line for line in told(shim, "_host.notice")) == 1


@pytest.mark.parametrize("ending", ["interrupt", "release", "disconnect", "option off"])
@on_a_loop
async def test_a_pause_ends_at_once_with_its_call(ending):
    computer, shim = await with_a_small_kind()
    _, job = computer.run_many(shim, 2, Program(900, 30, rise=1))
    await computer.pass_time(3)
    assert job.is_paused
    {
        "interrupt": lambda: shim.update(job.call, interrupted=True),
        "release": job.call.end,
        "disconnect": shim.connection.close,
        "option off": lambda: shim.configure({}),
    }[ending]()
    assert not job.is_paused
    await computer.pass_time(3)
    assert len(job.pauses) == 1


@pytest.mark.parametrize("line", ["hog", "sort huge.txt"], ids=["unknown", "listed as light"])
@pytest.mark.parametrize("how", ["", "detaches", "ignores_term"])
@pytest.mark.parametrize("machine", [AUTO, {"memory": "8GB"}], ids=["auto", "sized"])
@on_a_loop
async def test_a_leak_is_stopped_near_the_floor_and_a_server_beside_it_lives(line, how, machine):
    computer = Computer(megabytes=4000)
    shim = computer.shim(machine=machine | {"floor": "500MB"})
    server = computer.run(shim, "serve", Program(1500, FOR_EVER, cores=0, detaches=True))
    await computer.pass_time(20)
    job = computer.run(shim, line, Program(**vars(LEAK) | ({how: True} if how else {})))
    await computer.finish([job])
    assert job.fate == ("killed" if how == "ignores_term" else "stopped")
    assert 2000 < computer.peak_megabytes([job]) < 2350
    assert server.ended > computer.clock.now()
    note = told(shim)[job.call.id]
    assert "was stopped at a peak of 2," in note
    assert "The cause was memory" in note
    assert "pid 1 (`serve`, 1,500 MB, 2" in note


@on_a_loop
async def test_a_leftover_that_leaks_for_hours_is_stopped_too():
    computer = Computer(megabytes=4000)
    leak = Program(5000, 5000, cores=0, rise=5000, detaches=True)
    job = computer.run(computer.shim(machine=AUTO), "serve", leak)
    await computer.pass_time(4000)
    assert job.fate == "stopped"
    assert 3750 < computer.peak_megabytes([job]) < 3800


@pytest.mark.parametrize("takes", [3300, 3600, 4300])
@on_a_loop
async def test_nothing_is_stopped_for_what_another_program_took(takes):
    computer = Computer(megabytes=6000)
    shim = computer.shim(machine=AUTO | {"reserve": "3GB", "floor": "2500MB"})
    computer.run(shim, "serve", SERVER)
    computer.run(shim, "build", Program(600, 100, rise=20))
    await computer.pass_time(8)
    for computer.others in range(0, takes, 100):
        await computer.pass_time(0.1)
    late = computer.run(shim, "late", Program(150, 5, rise=1))
    await computer.finish([late])
    assert {job.fate for job in computer.jobs} == {"finished"}


@on_a_loop
async def test_a_runaway_is_stopped_on_a_machine_that_another_program_has_filled():
    computer = Computer(megabytes=4000)
    computer.others = 3600
    job = computer.run(computer.shim(machine=AUTO | {"floor": "500MB"}), "hog", LEAK)
    await computer.finish([job])
    assert (job.fate, computer.peak_megabytes([job]) < 400) == ("stopped", True)


@on_a_loop
async def test_of_two_that_grow_the_one_most_over_its_cost_is_stopped():
    computer = Computer(megabytes=5000)
    shim = computer.shim(machine={"memory": "8GB", "floor": "1GB"})
    build = Program(3000, 12, rise=10)
    await computer.finish([computer.run(shim, "build", build)])
    jobs = [
        computer.run(shim, "build", build),
        computer.run(shim, "hog", Program(2000, 12, rise=10)),
    ]
    await computer.finish(jobs)
    assert [job.fate for job in jobs] == ["finished", "stopped"]


@pytest.mark.parametrize(
    ("options", "swap", "fate"),
    [({}, 0, "stopped"), ({}, 2000, "finished"), ({"floor": 0}, 0, "finished")],
)
@on_a_loop
async def test_the_usual_floor_allows_for_swap_and_zero_is_never(options, swap, fate):
    computer = Computer(megabytes=4000)
    computer.swap = swap
    job = computer.run(computer.shim(machine=AUTO | options), "hog", Program(3950, 10, rise=8))
    await computer.finish([job])
    assert job.fate == fate


@on_a_loop
async def test_after_a_stop_the_next_run_starts_alone_and_the_one_after_does_not():
    computer = Computer()
    shim = computer.shim(machine={"memory": "8GB", "maxCommandMemory": "600MB"})
    await computer.finish([computer.run(shim, "other", Program())])
    [job] = computer.run_many(shim, 1, LEAK)
    await computer.finish([job])
    assert 600 < computer.peak_megabytes([job]) < 750
    assert "machine.maxCommandMemory (600MB)" in told(shim)[job.call.id]
    for at_once in (1, 2):
        jobs = [computer.run(shim, line, Program()) for line in ("other", "hog x.dat")]
        await computer.finish(jobs)
        assert computer.most_at_once(jobs) == at_once


@on_a_loop
async def test_leftovers_that_fill_the_budget_are_named_once_to_the_person_and_the_model():
    computer = Computer()
    shim = computer.shim(machine=BUDGET)
    for n in range(5):
        computer.run(shim, f"serve{n}", SERVER)
        await computer.pass_time(30)
    assert all(f"(`serve{n}`, 300 MB" in " ".join(told(shim).values()) for n in range(5))
    assert "(`serve4`, 300 MB" in told(shim, "_host.notice")[-1]
    heard = len(shim.heard)
    await computer.pass_time(100)
    assert len(shim.heard) == heard


@on_a_loop
async def test_a_new_sidecar_resumes_and_guards_its_predecessors_jobs_but_no_others(tmp_path):
    computer, shim = await with_a_small_kind(megabytes=8000, store_file=tmp_path / "store")
    oldest, paused = computer.run_many(shim, 2, Program(900, FOR_EVER, rise=1))
    await computer.pass_time(3)
    stranger = computer.run(computer.shim(), "theirs", Program(1500, FOR_EVER))
    await computer.pass_time(0.1)
    assert paused.is_paused
    computer.machine.store.close()
    computer.restart_sidecar(tmp_path / "store")
    await computer.pass_time(1)
    assert paused.pauses[0][1] < computer.clock.now()
    stranger.program = Program(7000, FOR_EVER)
    await computer.pass_time(10)
    assert {job.fate for job in computer.jobs} == {"finished"}
    stranger.program, oldest.program = Program(10, FOR_EVER), Program(9000, FOR_EVER, rise=60)
    await computer.pass_time(60)
    assert (oldest.fate, stranger.fate, paused.fate) == ("stopped", "finished", "finished")


@pytest.mark.parametrize("seed", seeds(quick=5, slow=15))
@on_a_loop
async def test_whatever_happens_nothing_stays_paused_or_times_out_or_fills_the_machine(seed):
    chance = random.Random(seed)
    computer = Computer(megabytes=6000)
    machine = chance.choice([BUDGET, AUTO | {"reserve": "3GB"}]) | {"floor": "1GB"}
    shims = [computer.shim(machine=machine) for _ in range(3)]
    for _ in range(20):
        shim, seconds = chance.choice(shims), chance.uniform(2, 12)
        size, rise = chance.choice([20, 150, 700, 1500, 8000]), chance.uniform(1, 8)
        program = Program(size, seconds, chance.choice([0, 1]), chance.choice([0, 1]), rise)
        program.rise = max(rise, size / 800)
        program.detaches, program.ignores_term = chance.random() < 0.2, chance.random() < 0.3
        computer.run(shim, f"p{chance.randrange(2)}", program, timeout=1.6 * seconds + 1)
        await computer.pass_time(chance.choice([0, 0, 0.3, 4]))
        if (job := chance.choice(computer.jobs)).began is not None and chance.random() < 0.2:
            job.call.end()
    await computer.finish(computer.jobs)
    assert [job for job in computer.jobs if job.is_paused or job.fate == "timed out"] == []
    assert computer.peak_megabytes(computer.jobs) < 6000
    await computer.pass_time(10)
    assert computer.clock.next_alarm() is None


@on_a_loop
async def test_a_command_that_has_just_ended_is_not_called_a_leftover():
    computer = Computer()
    shim = computer.shim(machine={"memory": "300MB"})
    await computer.finish(computer.run_many(shim, 6, Program(seconds=1.1)))
    assert "left running" not in str(shim.heard)


ORDINARY = {"memory": "auto"}


@on_a_loop
async def test_a_slow_leak_is_stopped_on_a_machine_that_another_program_has_filled():
    computer = Computer(megabytes=8000)
    leak = Program(8000, seconds=1000, rise=1000, detaches=True)
    job = computer.run(computer.shim(machine=ORDINARY), "node server.js", leak)
    await computer.pass_time(20)
    computer.others = 7400
    await computer.pass_time(50)
    assert job.fate == "stopped"


@on_a_loop
async def test_a_leak_is_stopped_before_a_large_server_that_has_grown_a_little():
    class Server(Program):
        def use(self, age):
            return Program(2000 + 150 * (age > 31)).use(age)

    computer = Computer(megabytes=8000)
    computer.others, shim = 4300, computer.shim(machine=ORDINARY)
    server = computer.run(shim, "npm run dev", Server(seconds=10**6, detaches=True))
    await computer.pass_time(30)
    leak = computer.run(shim, "pytest", Program(10_000, seconds=10, rise=10))
    await computer.pass_time(15)
    assert (server.fate, leak.fate) == ("finished", "stopped")


@on_a_loop
async def test_a_command_of_its_usual_size_is_not_stopped_under_the_floor():
    computer = Computer()
    shim, usual = computer.shim(machine=ORDINARY), Program(300, rise=1)
    await computer.finish([computer.run(shim, "pytest", usual)])
    computer.others = 15_520
    await computer.finish([job := computer.run(shim, "pytest", usual)])
    assert job.fate == "finished"


@on_a_loop
async def test_many_small_commands_cannot_fill_the_machine_together():
    computer = Computer(megabytes=4000)
    program = Program(240, seconds=30, delay=2, rise=3)
    jobs = computer.run_many(computer.shim(machine=ORDINARY), 20, program, timeout=120)
    await computer.pass_time(25)
    assert await computer.free() > 0
    assert [job.fate for job in jobs].count("finished") >= 15


@on_a_loop
async def test_a_pause_leaves_a_first_run_most_of_its_timeout():
    computer = Computer()
    shim = computer.shim(machine={"memory": "1000MB"})
    computer.run(shim, "make", Program(900, seconds=300))
    await computer.pass_time(3)
    job = computer.run(shim, "pytest", Program(700, seconds=105, rise=3), timeout=120)
    await computer.finish([job])
    assert (bool(job.pauses), job.fate) == (True, "finished")


@on_a_loop
async def test_a_job_that_a_later_release_stored_does_not_stop_a_start(tmp_path):
    computer = Computer(store_file=tmp_path / "store.sqlite")
    row = ["hog", "/project", "root", {"laterOption": 1}, 0, 0, False]
    computer.machine.store.keep("job", "id", row, lasts=1000)
    computer.machine.store.close()
    computer.restart_sidecar(tmp_path / "store.sqlite")
    assert computer.machine.services.machine.guard.jobs == {}
