"""Where a command must not wait, and what it takes to make one."""

import pytest

from tests.harness.simulation import on_a_loop
from tests.machine.computer import Computer, Program

AUTO = {"memory": "auto", "cpus": "auto", "reserve": "1000MB"}
BUDGET = {"memory": "800MB"}
SLEEPER = Program(10, seconds=3, cores=0)
FORMATTER = Program(250, seconds=2)


async def rounds(computer, start, count):
    """The most that ran at once in each round of the jobs that `start` makes."""
    most = []
    for _ in range(count):
        await computer.finish(jobs := start())
        most.append(computer.most_at_once(jobs))
    return most


@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize(("priority", "seconds"), [("normal", 2), ("high", 100)])
@on_a_loop
async def test_short_or_urgent_work_does_not_wait_for_builds(is_known, priority, seconds):
    computer = Computer(cores=2)
    builder, other = computer.shim(machine=AUTO), computer.shim(machine=AUTO, priority=priority)
    build, lint = Program(300, seconds=140, cores=2), Program(150, seconds=seconds)
    if is_known:
        await computer.finish([computer.run(builder, "make", build)])
        await computer.finish([computer.run(other, "eslint a.js", lint)])
    computer.run_many(builder, 4, build, "make", timeout=600)
    await computer.pass_time(5)
    job = computer.run(other, "eslint b.js", lint, "other", timeout=120)
    await computer.finish([job])
    assert job.waited < 0.1


@pytest.mark.parametrize("line", ["script{}", "script {}.dat", "python3 -c 'wait({})'"])
@pytest.mark.parametrize("others", [0, 15_100], ids=["empty", "under the reserve"])
@on_a_loop
async def test_thirty_new_commands_that_only_wait_start_within_a_second(line, others):
    computer = Computer(cores=2)
    computer.others = others
    shim = computer.shim(machine=AUTO)
    await computer.finish([computer.run(shim, "python3 -c 'spin()'", Program(900, cores=2))])
    jobs = computer.run_many(shim, 30, SLEEPER, line, timeout=120)
    await computer.finish(jobs)
    assert max(job.waited for job in jobs) < 1


@pytest.mark.parametrize("usual_runs", [0, 1, 5])
@on_a_loop
async def test_one_outlier_has_faded_by_the_second_round(usual_runs):
    computer = Computer()
    shim = computer.shim(machine=BUDGET)
    for program in [Program(150)] * usual_runs + [Program(1400)]:
        await computer.finish(computer.run_many(shim, 1, program))
    most = await rounds(computer, lambda: computer.run_many(shim, 4, Program(150)), 2)
    assert most[bool(not usual_runs)] == 4


@on_a_loop
async def test_a_size_that_comes_again_is_no_outlier():
    computer = Computer()
    shim = computer.shim(machine=BUDGET)
    for megabytes in 150, 700, 150, 700, 150:
        await computer.finish(computer.run_many(shim, 1, Program(megabytes)))
    assert await rounds(computer, lambda: computer.run_many(shim, 2, Program(700)), 1) == [1]


@on_a_loop
async def test_short_work_that_fits_passes_a_long_waiter_and_does_not_starve_it():
    computer = Computer()
    shim, build, lint = computer.shim(machine=BUDGET), Program(500, seconds=40), Program(150, 2)
    for line, program in ("make", build), ("eslint a.js", lint):
        await computer.finish([computer.run(shim, line, program)])
    first, second = computer.run_many(shim, 2, build, "make")
    lints = []
    for _ in range(50):
        await computer.pass_time(1)
        lints.append(computer.run(shim, "eslint a.js", lint))
    await computer.finish([second, *lints])
    assert lints[0].waited < 0.3
    assert second.began < first.ended + 3
    assert computer.peak_megabytes([first, second, *lints]) <= 800


@on_a_loop
async def test_our_own_command_runs_while_memory_is_full():
    computer = Computer()
    shim = computer.shim(machine=BUDGET)
    computer.run_many(shim, 3, Program(800, seconds=100))
    for _ in range(3):
        await computer.finish([job := computer.run(shim, "opencode-permits status", Program(60))])
        assert job.waited == 0


@on_a_loop
async def test_edits_wait_once_their_formatter_has_proved_heavy():
    computer = Computer()
    shim = computer.shim(machine=BUDGET)

    def edits(suffix, program):
        return lambda: [computer.use_tool(shim, "edit", program, suffix) for _ in range(6)]

    assert await rounds(computer, edits(".ts", FORMATTER), 2) == [6, 3]
    heavy = edits(".ts", FORMATTER)()
    light = [*edits(".md", SLEEPER)(), computer.use_tool(shim, "read", SLEEPER)]
    await computer.finish(heavy + light)
    assert {job.waited for job in light} == {0}


@on_a_loop
async def test_searches_wait_once_they_have_proved_heavy():
    computer = Computer(cores=2)
    shim, search = computer.shim(machine=AUTO), Program(20, seconds=5, cores=2)
    start = lambda: [computer.use_tool(shim, "grep", search) for _ in range(6)]  # noqa: E731
    assert await rounds(computer, start, 2) == [6, 2]


@pytest.mark.parametrize(
    "line",
    [
        "API_KEY= hunter2 tool",
        "npx cross-env API_KEY= hunter2 tool",
        "curl -s https://example.test/?a=1&hunter2",
        "python3 hunter2",
    ],
)
@on_a_loop
async def test_a_word_that_is_no_program_or_script_is_never_stored_or_logged(
    line, tmp_path, capsys
):
    computer = Computer(store_file=tmp_path / "store.sqlite")
    computer.missing = {"hunter2"}
    shim = computer.shim(machine=AUTO | {"maxCommandMemory": "500MB"}, lease={"ttlMs": 20_000})
    for each in ("realtool", line):
        for megabytes in 400, 700:
            await computer.finish(computer.run_many(shim, 3, Program(megabytes), each))
    await computer.finish([computer.run(shim, line, Program(seconds=30))])  # Its lease lapses.
    computer.machine.store.close()
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    logged = capsys.readouterr().out
    assert (b"realtool" in stored, "realtool" in logged, "reclaimed" in logged) == (True,) * 3
    assert (b"hunter2" in stored, "hunter2" in logged) == (False, False)


@pytest.mark.parametrize("in_background", [False, True])
@on_a_loop
async def test_a_quick_run_does_not_wait_for_two_long_first_runs_of_its_kind(in_background):
    computer = Computer(cores=2)
    shim = computer.shim(machine=AUTO)
    slow = computer.run_many(shim, 2, Program(200, 1000, cores=2), "pytest {}.py", timeout=600)
    await computer.pass_time(5)
    if in_background:
        for job in slow:
            shim.update(job.call, shell=job.call.id)
        await computer.pass_time(100)
    await computer.finish([job := computer.run(shim, "pytest quick.py", Program(60, 2))])
    assert job.waited < 0.3


@on_a_loop
async def test_short_work_does_not_wait_for_the_rerun_of_a_stopped_command():
    computer = Computer()
    shim = computer.shim(machine=AUTO | {"maxCommandMemory": "1000MB"})
    for line, program in ("eslint a.js", Program(150, 2)), ("make", Program(1500, 10, rise=5)):
        await computer.finish([computer.run(shim, line, program)])
    computer.run(shim, "make", Program(800, seconds=300))
    await computer.pass_time(5)
    await computer.finish(jobs := computer.run_many(shim, 3, Program(150, 2), "eslint {}.js"))
    assert max(job.waited for job in jobs) < 0.3


@on_a_loop
async def test_the_time_at_a_permission_prompt_is_not_learnt():
    computer = Computer(cores=2)
    shim = computer.shim(machine=AUTO)
    job = computer.run(shim, "eslint a.js", Program(150, seconds=134, delay=130))
    await computer.pass_time(0.01)
    computer.jobs = []  # It has no process yet.
    shim.update(job.call, prompting=True)
    await computer.pass_time(130)
    shim.update(job.call, prompting=False)
    computer.jobs = [job]
    await computer.finish([job])
    jobs = computer.run_many(shim, 6, Program(150), "eslint {}.js")
    await computer.finish(jobs)
    assert max(job.waited for job in jobs) < 0.3


@on_a_loop
async def test_siblings_wait_for_a_first_run_whose_process_the_host_is_slow_to_start():
    computer = Computer()
    jobs = computer.run_many(computer.shim(machine=BUDGET), 4, Program(500, delay=1.5))
    computer.jobs = []
    await computer.pass_time(1.5)
    computer.jobs = jobs
    await computer.finish(jobs)
    assert computer.most_at_once(jobs) == 1
