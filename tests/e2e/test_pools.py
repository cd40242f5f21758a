"""Named pools, within one opencode and between several."""

import json
import shlex
import sys

import pytest

from tests.harness.freeze import freeze
from tests.harness.hosts import V1, V2
from tests.harness.wait import until


def builds(n=1, **more):
    return {
        "pools": {"builds": {"concurrency": n, "commands": [f"{sys.executable} * build-*"]}},
        **more,
    }


@pytest.fixture
def build(model, probe):
    def build(host, *names):
        commands = (f"cd . && FOO=1 {probe.command(f'build-{n}', held=True)} | tail" for n in names)
        return host.begin(model.script([host.shell(command) for command in commands]))

    return build


@pytest.mark.main
def test_v1_and_v2_in_different_projects_share_a_pool(start, probe, sidecar, build):
    turns = [build(start(V2, builds()), "a", "b"), build(start(V1, builds()), "c", "d")]
    listing = sidecar.await_counts(waiting=3)
    assert len({entry["project"] for entry in listing["waiting"]}) == 2
    probe.let_go()
    for turn in turns:
        turn.result()
    assert (len(probe.ended), probe.peak()) == (4, 1)
    sidecar.await_empty()


@pytest.mark.main
def test_when_the_holder_is_killed_the_other_proceeds(start, probe, sidecar, build):
    options = builds(lease={"ttlMs": 600_000})
    doomed, other = start(V2, options, env={}), start(V1, options)
    build(doomed, "a", "b")
    probe.await_count(1)
    build(other, "c")
    sidecar.await_counts(waiting=2)
    doomed.server.close()
    probe.await_started("build-c")
    assert len(probe.started) == 2


def test_a_frozen_holder_loses_its_permit_and_is_counted_when_it_wakes(
    start, probe, sidecar, build
):
    frozen, other = start(V2, builds(lease={"ttlMs": 1500}), env={}), start(V1, builds())
    turn = build(frozen, "a", "b")
    probe.await_started("build-a")
    build(other, "c")
    sidecar.await_counts(waiting=2)
    freeze(frozen.server.process)
    probe.await_started("build-c")
    reasons = {row["reason"] for row in sidecar.connect().call("lease.stats")["reclaims"]}
    assert reasons == {"TTL passed"}

    frozen.server.process.resume()
    counted = {"name": "builds", "limit": 1, "used": 2, "waiting": 1, "overridden": False}
    until(lambda: counted in sidecar.listing()["pools"], what=sidecar.listing)
    assert probe.ended == []
    probe.let_go()
    turn.result()
    spans = probe.spans()
    assert spans["build-b"][0] > max(spans["build-a"][1], spans["build-c"][1])


def test_other_calls_pass_a_full_pool(line, start, model, probe, sidecar):
    commands = [probe.command(f"build-{n}", held=True) for n in "ab"]
    commands += [
        f"echo {shlex.quote(commands[0])} && {probe.command('echo')}",
        probe.command("read"),
    ]
    host = start(line, builds(tool={"concurrency": 3}))
    host.begin(model.script([line.shell(command) for command in commands]))
    until(lambda: probe.ended == ["echo", "read"], what=probe.spans)
    assert "build-b" not in probe.started


@pytest.mark.main
def test_a_queue_of_builds_leaves_other_shells_their_room(
    line, start, model, probe, build, sidecar
):
    options = builds()
    options["pools"]["shells"] = {"concurrency": 4, "tools": [line.shell_tool]}
    host = start(line, options)
    build(host, *"abcdefg")
    sidecar.await_counts(waiting=6)
    host.turn(model.script([line.shell(probe.command("ls"))]))
    assert (probe.ended, probe.peak("build")) == (["ls"], 1)


def test_mcp_tools_inside_code_mode_take_their_pool(line, start, model, probe, sidecar):
    options = {"tool": {"concurrency": 1}, "pools": {"lab": {"concurrency": 1, "tools": ["*"]}}}
    inner = json.dumps([probe.arguments(name) for name in "abc"])
    code = f"await Promise.all({inner}.map((a) => tools.lab.work(a)))"
    start(line, options, **line.mcp(code_mode=True)).turn(
        model.script([("execute", {"code": code})])
    )
    assert (probe.ended, probe.peak()) == (["a", "b", "c"], 1)
    sidecar.await_empty()


def test_a_background_shell_keeps_only_the_pools_of_its_command(start, model, probe, sidecar):
    options = builds(tool={"concurrency": 1})
    options["pools"]["shells"] = {"concurrency": 1, "tools": ["shell"]}
    steps = (
        [V2.shell(probe.command("build-server", held=True), background=True)],
        [V2.shell(probe.command("other"))],
        [V2.shell(probe.command("build-next"))],
    )
    host = start(V2, options)
    turn = host.begin(model.script(*steps))
    until(lambda: probe.ended == ["other"])
    assert sidecar.await_counts(waiting=1)["waiting"][0]["waitingFor"] == ["builds"]
    host.interrupt(turn.session)
    [lease] = sidecar.await_counts(leases=1, waiting=0)["leases"]
    assert lease["note"].startswith("background shell sh_")
    probe.let_go()
    sidecar.await_empty()


def test_a_background_shell_that_exits_at_once_holds_nothing(start, model, sidecar):
    host = start(V2, {"pools": {"all": {"concurrency": 1, "commands": ["*"]}}})
    prompt = model.script([V2.shell("true", background=True)] * 5)
    host.turn(prompt)
    assert len(model.results(prompt)) == 5
    sidecar.await_empty()


def test_interrupting_one_waiter_leaves_the_others_in_order(line, start, probe, sidecar, build):
    host, turns = start(line, builds()), {}
    for waiting, name in enumerate("abcd"):
        turns[name] = build(host, name)
        sidecar.await_counts(leases=waiting + 2, waiting=waiting)
    host.interrupt(turns["c"].session)
    sidecar.await_counts(waiting=2)
    probe.let_go()
    turns["d"].result()
    assert probe.ended == ["build-a", "build-b", "build-d"]


def test_projects_that_name_different_limits_keep_the_smallest(start, probe, sidecar, build):
    strict, loose = start(V2, builds(1)), start(V2, builds(3))
    build(strict, "s")
    probe.await_count(1)
    build(loose, "a", "b", "c")
    sidecar.await_counts(waiting=3)
    status = sidecar.cli("status").stdout
    assert f"1 from {strict.project}" in status
    assert f"3 from {loose.project}" in status
    probe.let_go("build-s")
    probe.await_count(4)
    assert probe.peak() == 3
    assert probe.times("end")["build-s"] < probe.times("start")["build-a"]


def test_a_timeout_fails_the_call_and_names_the_pool_and_holder(line, start, model, probe, running):
    running.connect().hold("x", "builds", label="nightly job")
    prompt = model.script([line.shell(probe.command("build-a"))])
    start(line, builds(queue={"timeoutMs": 500})).turn(prompt)
    assert "pool builds (1 of 1 in use, held by nightly job)" in model.results(prompt)[0]
    assert probe.started == []


@pytest.mark.main
def test_a_command_that_asks_for_its_own_calls_pool_uses_that_permit(
    line, start, model, probe, sidecar
):
    inner = shlex.join([str(sidecar.command), "run", "--pool", "builds", "--"])
    command = " & ".join(f"{inner} {probe.command(f'build-{n}')}" for n in "ab")
    command = f"{probe.command('build-own')}; {command}; wait"
    start(line, builds()).turn(model.script([line.shell(command)]))
    assert (len(probe.ended), probe.peak()) == (3, 1)


def test_limit_and_revoke_steer_queued_calls(start, probe, sidecar, build):
    build(start(V2, builds()), *"abcd")
    sidecar.await_counts(waiting=3)
    sidecar.cli("limit", "builds", 2)
    probe.await_count(2)

    def builders():
        leases = sidecar.await_counts(waiting=4 - len(probe.started))["leases"]
        return [lease for lease in leases if lease["pools"][0]["name"] == "builds"]

    sidecar.cli("revoke", builders()[0]["key"])
    probe.await_count(3)
    sidecar.cli("stop")
    # The override outlasts the sidecar, and the revoked call is not resent.
    assert len(builders()) == 2
    assert (sidecar.listing()["pools"][0]["limit"], probe.ended) == (2, [])
