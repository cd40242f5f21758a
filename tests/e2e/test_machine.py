"""Commands are admitted by what they use. benchmarks/machine.py has the same at full size."""

import shlex
import shutil

import pytest

from tests.harness.binaries import opencode
from tests.harness.hosts import V1, V2
from tests.harness.wait import until

# Three hogs of 150 MB fit, with their interpreters. Four do not.
BUDGET = {"machine": {"memory": "560MB"}}


@pytest.fixture
def hogs(model, probe):
    def hogs(host, prefix, count, *modes, seconds=2):
        lines = (probe.hog(f"{prefix}{n}", 150, seconds, *modes) for n in range(count))
        return host.begin(model.script([host.shell(line) for line in lines]))

    return hogs


def queued(sidecar, count):
    return {
        pool for row in sidecar.await_counts(waiting=count)["waiting"] for pool in row["waitingFor"]
    }


@pytest.mark.main
def test_a_budget_holds_for_an_unknown_program_on_v1_and_v2_together(prepare, hogs, probe, sidecar):
    first, second = (prepare(line, BUDGET) for line in (V2, V1))
    # In two repositories the program would be two kinds, and each would have its own trial.
    # How many fit would then depend on which host asks first.
    shutil.rmtree(second.project / ".git")
    (second.project / ".git").write_text(f"gitdir: {first.project / '.git'}\n")
    hosts = first.start(), second.start()
    turns = [hogs(host, host.line, 3, "held", seconds=0) for host in hosts]
    probe.await_count(3)
    until(lambda: queued(sidecar, 3) == {"memory:machine"})
    probe.let_go()
    for turn in turns:
        turn.result()
    assert (len(probe.ended), probe.peak()) == (6, 3)
    sidecar.await_empty()


def test_control_without_the_option_all_run_at_once(line, start, hogs, probe):
    hogs(start(line, {}), "a", 5, "held")
    probe.await_count(5)


def test_one_that_idles_and_then_grows_fits_once_it_has_been_seen(
    line, start, hogs, probe, sidecar
):
    host = start(line, BUDGET)
    hogs(host, "first", 1, "late").result()
    until(
        lambda: "Expected" in sidecar.cli("explain", probe.hog("x", 1, 1), cwd=host.project).stdout
    )
    sidecar.cli("stop")
    hogs(host, "later", 5, "late").result()
    assert probe.peak("later") == 3


def test_light_commands_pass_the_queue(line, start, hogs, model, probe, sidecar):
    host = start(line, BUDGET)
    hogs(host, "a", 5, "held")
    probe.await_count(3)
    prompt = model.script([line.shell("cd . && ls | grep json")])
    host.turn(prompt)
    assert "opencode.json" in model.results(prompt)[0]
    assert len(probe.started) == 3


@pytest.mark.parametrize("how", ["&", "killed"])
def test_what_is_left_running_counts_even_with_a_new_sidecar(
    line, how, start, hogs, model, probe, sidecar
):
    first, second = start(line, BUDGET, env={}), start(line, BUDGET)
    left = probe.hog("left", 300, 0, "held") + " >/dev/null 2>&1" + " &" * (how == "&")
    turn = first.begin(model.script([line.shell(left)]))
    probe.await_started("left")
    if how == "&":
        turn.result()
    first.server.close()
    hogs(second, "a", 3, "held")
    probe.await_count(2)
    sidecar.process.kill()
    until(lambda: queued(sidecar, 2) == {"memory:machine"})
    assert probe.ended == []
    probe.let_go("left")
    probe.await_count(4)
    assert probe.peak() == 3
    assert sorted(probe.times("start").values())[2] > probe.times("end")["left"]


def test_with_no_memory_to_spare_auto_runs_heavy_commands_one_at_a_time(line, start, hogs, probe):
    host = start(line, {"auto": True, "machine": {"reserve": "1000TB"}})
    hogs(host, "a", 3, seconds=1).result()
    assert (len(probe.ended), probe.peak()) == (3, 1)


def test_with_memory_to_spare_auto_runs_them_together(line, start, hogs, probe):
    hogs(start(line, {"machine": {"memory": "auto", "reserve": "1MB"}}), "a", 3, "held")
    probe.await_count(3)


def test_new_commands_that_only_wait_all_start_on_a_full_machine(line, start, model, probe):
    host = start(line, {"auto": True, "machine": {"reserve": "1000TB"}})
    host.begin(model.script(probe.held_calls(line, "abcdef")))
    probe.await_count(6)


def test_edits_wait_once_their_formatter_has_proved_heavy(line, start, model, probe):
    host = start(line, BUDGET, **probe.formatter(150, 2))
    for run in "ab":
        host.turn(model.script([line.write(probe.folder / f"{run}{n}.hog") for n in range(5)]))
    assert (probe.peak("a"), probe.peak("b")) == (5, 3)


def test_a_nested_agent_runs_a_command_that_its_own_weight_leaves_no_room_for(
    line, start, prepare, model, probe, sidecar
):
    options = {"machine": {"memory": "200MB"}}
    inner = prepare(line, options, env={})
    prompt = model.script([line.shell(probe.hog(name, 150, 1)) for name in "ab"])
    run = shlex.join([str(opencode(line.line)), "run", *line.run_flags, prompt])
    home = shlex.quote(str(inner.server.folder))
    command = f"cd {shlex.quote(str(inner.project))} && HOME={home} {run} </dev/null"
    start(line, options).turn(model.script([line.shell(command)]))
    assert (len(probe.ended), probe.peak()) == (2, 1)
