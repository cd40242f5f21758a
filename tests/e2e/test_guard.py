"""Pauses and stops on the real hosts, with small hogs. benchmarks/guard.py has large ones."""

import json
import shlex
import sys
from pathlib import Path

import psutil
import pytest

from tests.harness.options import BARE
from tests.harness.wait import until

BUDGET = {"machine": {"memory": "400MB"}}


def floor_at(megabytes_left):
    """Stages a machine that is full once so much more is taken."""
    floor = psutil.virtual_memory().available // 10**6 - megabytes_left
    return BARE | {"machine": {"floor": f"{floor}MB"}}


@pytest.fixture
def one_paused(start, model, probe):
    """A small kind is learnt. Then two runs of it outgrow the budget, and stay until let go."""

    def one_paused(line, **config):
        host = start(line, BUDGET, **config)
        host.turn(model.script([line.shell(probe.hog("small", 60, 1))]))
        turns = []
        for name in ("old", "young"):
            prompt = model.script([line.shell(probe.hog(name, 300, 0, "held", "rate=150"))])
            turns.append(host.begin(prompt))
            probe.await_started(name)
        until(lambda: probe.is_paused("young") and probe.growth("old")[0] == 300)
        return host, turns, prompt

    return one_paused


@pytest.mark.main
def test_the_younger_is_paused_until_the_older_ends_and_all_are_told(
    line, one_paused, model, probe, sidecar
):
    _, turns, prompt = one_paused(line)
    size, process = probe.growth("young")
    assert size < 300
    assert Path(f"/proc/{process.pid}/oom_score_adj").read_text() == "500\n"
    assert "python hog.py" in sidecar.cli("top", "--once").stdout.partition("PAUSED")[2]
    probe.let_go()
    for turn in turns:
        turn.result()
    assert probe.ended == ["small", "old", "young"]
    assert "[opencode-permits] `python hog.py …`" in model.results(prompt)[0]
    assert "was paused for" in model.results(prompt)[0]
    assert "is paused at" in " ".join(sidecar.connect().call("lease.stats")["warnings"])
    sidecar.await_empty()


@pytest.mark.parametrize("how", ["interrupt", "opencode killed", "stop", "killed", "frozen"])
def test_nothing_is_left_paused(line, how, one_paused, probe, sidecar):
    host, turns, _ = one_paused(line, **({} if how == "interrupt" else {"env": {}}))
    if how == "interrupt":
        host.interrupt(turns[1].session)
        # It logs its end only if it gets to act on the host's TERM, before the KILL.
        until(lambda: "young" in probe.ended, timeout=10)
        return
    if how == "opencode killed":
        host.server.close()
    else:
        host.server.process.suspend()  # or it would start a sidecar, which could pause it again
        process = sidecar.process
        {"stop": lambda: sidecar.cli("stop"), "killed": process.kill, "frozen": process.suspend}[
            how
        ]()
    until(lambda: probe.growth("young")[0] == 300, timeout=12)
    host.server.close()


@pytest.mark.alone
@pytest.mark.parametrize("modes", [(), ("deaf",)], ids=["", "deaf to TERM"])
def test_a_leak_is_stopped_at_the_floor_and_a_server_beside_it_lives(
    line, modes, start, model, probe, sidecar
):
    host = start(line, {}, env={})
    host.turn(model.script([line.shell("true")]))
    host = type(host)(host.server, sidecar, model.url, floor_at(1000))
    server = probe.hog("server", 300, 0, "held", "rate=1000") + " >/dev/null 2>&1 &"
    host.turn(model.script([line.shell(server)]))
    until(lambda: probe.growth("server")[0] == 300)
    leak = probe.hog("leak", 2500, 0, "rate=500", *modes)
    prompt = model.script([line.shell(f"{leak} | cat")], [line.shell("echo it goes on")])
    host.turn(prompt)
    stopped, after = model.results(prompt)
    assert "was stopped at a peak of" in stopped
    assert f"pid {probe.growth('server')[1].pid} (`python hog.py …`, " in stopped
    assert after.strip() == "it goes on"
    until(lambda: probe.growth("leak")[1] is None or probe.growth("leak")[1].status() == "zombie")
    assert probe.growth("leak")[0] < 2000
    counted = until(lambda: json.loads(sidecar.cli("report", "--json").stdout)["guard"])
    assert [(row["kind"], row["stops"]) for row in counted] == [("python hog.py …", 1)]


def test_a_test_that_leaks_under_pytest_is_stopped_with_all_its_workers(line, start, model):
    host = start(line, {"machine": {"memory": "8GB", "maxCommandMemory": "500MB"}})
    (host.project / "test_leak.py").write_text(
        "import os, time\n"
        "def test_leak():\n"
        "    open('pid', 'w').write(str(os.getpid()))\n"
        "    kept = [(b'x' * 10**7, time.sleep(0.03)) for _ in range(150)]\n"
    )
    prompt = model.script([line.shell(f"{shlex.quote(sys.executable)} -m pytest -q -n 2")])
    host.turn(prompt)
    assert "`pytest" in model.results(prompt)[0].partition("[opencode-permits]")[2]
    assert "passed machine.maxCommandMemory (500MB)" in model.results(prompt)[0]

    def workers():
        found = psutil.process_iter(["cwd", "name"])
        return [p for p in found if p.info["cwd"] == str(host.project) and "py" in p.info["name"]]

    until(lambda: not workers(), what=workers)


def test_leftovers_that_fill_the_budget_are_named_on_the_sessions_next_result(
    line, start, model, probe, sidecar
):
    host = start(line, {"machine": {"memory": "250MB"}})
    servers = (probe.hog(name, 150, 0, "held", "rate=1000") + " >/dev/null 2>&1 &" for name in "ab")
    session = host.turn(model.script([line.shell(" ".join(servers))]))
    until(lambda: "left running" in str(sidecar.connect().call("lease.stats")["warnings"]))
    prompt = model.script([line.read(host.project / "opencode.json")])
    host.turn(prompt, session)
    assert "Memory is held by what earlier commands left running: pid" in model.results(prompt)[-1]
