"""The Python client, against a real sidecar that it starts itself."""

import asyncio
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import opencode_permits as permits
from opencode_permits._client.limits import usable_memory
from tests.harness.freeze import freeze
from tests.harness.sidecar import EMPTY, patience, recovery_pause
from tests.harness.wait import until


@pytest.fixture(autouse=True)
def environment(sidecar, monkeypatch):
    # One link resends its holders before its waiters, so the pause need not be long.
    for name, value in (sidecar.env | recovery_pause(0.2)).items():
        monkeypatch.setenv(name, value)
    for name in "OPENCODE_PERMITS_HOME", "XDG_STATE_HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(sidecar.folder)


@pytest.mark.parametrize(("limit", "peak"), [(2, 2), (0, 6)], ids=["limited", "control"])
def test_threads_keep_to_the_limit(sidecar, probe, limit, peak):
    def work(name):
        with permits.pool("p", limit=limit):
            subprocess.run(probe.argv(name, held=True), check=True)

    with ThreadPoolExecutor(6) as threads:
        done = threads.map(work, "abcdef")
        probe.await_count(peak)
        sidecar.await_counts(peak, 6 - peak)
        probe.let_go()
        list(done)
    assert (len(probe.ended), probe.peak()) == (6, peak)
    sidecar.await_empty()


def test_listing_starts_no_sidecar(sidecar):
    assert (permits.leases(), sidecar.endpoint) == (EMPTY, None)


def test_a_blocked_event_loop_keeps_its_lease(sidecar):
    async def block():
        async with permits.turn(ttl=0.6, label="blocked"):
            time.sleep(2)  # noqa: ASYNC251 (the fault itself)
            return permits.leases()["leases"]

    assert [lease["label"] for lease in asyncio.run(block())] == ["blocked"]
    sidecar.await_empty()


def test_cancelling_a_holder_or_a_waiter_releases_it(sidecar):
    async def hold():
        async with permits.pool("p"):
            await asyncio.Future()

    async def cancel_both():
        tasks = [asyncio.create_task(hold()) for _ in range(2)]
        await asyncio.to_thread(sidecar.await_counts, 1, 1)
        for task in tasks:
            task.cancel()
        return await asyncio.gather(*tasks, return_exceptions=True)

    assert [type(end) for end in asyncio.run(cancel_both())] == [asyncio.CancelledError] * 2
    sidecar.await_empty()


def test_holders_and_waiters_survive_a_restart_in_order(sidecar):
    order = []

    def wait(name):
        with permits.pool("p", label=name):
            order.append(name)

    with ThreadPoolExecutor() as threads, permits.pool("p"):
        for waiting, name in enumerate("abc", 1):
            threads.submit(wait, name)
            sidecar.await_counts(1, waiting)
        old = sidecar.endpoint
        sidecar.process.kill()
        until(lambda: sidecar.endpoint != old)
        sidecar.connect().hold("granted when the pause is over", "q")
        sidecar.await_counts(2, 3)
    assert order == ["a", "b", "c"]


def test_a_timeout_names_the_holder():
    with permits.pool("p", label="first"), pytest.raises(TimeoutError, match="held by first"):
        permits.pool("p", timeout=0).__enter__()
    with permits.pool("p", timeout=0) as permit:
        assert permit.env({})["OPENCODE_PERMITS_LEASE"]


@pytest.mark.timeout(30)
@pytest.mark.parametrize(
    "argument", ["name", "limit", "weight", "timeout", "ttl", "label", "priority"]
)
def test_bad_arguments_are_errors_and_not_waits(argument):
    values = [float("inf"), float("nan"), -1, 10**400, b"1", object()]
    values += {"limit": [1.5, True, "1"], "weight": [0], "ttl": [0, None]}.get(argument, [])
    for value in values:
        with pytest.raises(permits.PermitsError, match=argument):
            permits.pool(**{"name": "p", argument: value}).__enter__()


def test_priorities_decide_who_goes_first_and_outlast_the_sidecar(sidecar):
    order = []

    def work(priority):
        with permits.turn(limit=1, priority=priority):
            order.append(priority)

    with ThreadPoolExecutor(3) as threads, permits.turn(limit=1):
        for waiting, priority in enumerate(["low", None, "high"], 1):
            threads.submit(work, priority)
            sidecar.await_counts(waiting=waiting)
        old = sidecar.endpoint
        sidecar.process.kill()
        until(lambda: sidecar.endpoint != old)
        sidecar.await_counts(1, 3)
    assert order == ["high", None, "low"]


@pytest.mark.timeout(30)
def test_a_request_that_is_too_long_is_an_error_and_not_a_wait(running, monkeypatch):
    config = {"plugin": [["opencode-permits", {"priority": " " * (5 << 20)}]]}
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", json.dumps(config))
    with pytest.raises(permits.PermitsError, match="too long"):
        permits.pool("p").__enter__()


def forking(code):
    argv = [sys.executable, "-uc", f"import os, sys, opencode_permits as permits\n{code}"]
    return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_a_killed_client_is_freed_though_its_forked_child_lives(running):
    with forking("""with permits.pool("p", ttl=600):
    if os.fork() == 0: print(os.getpid())
    sys.stdin.read()""") as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
        running.await_counts(0, 0, timeout=10)
        assert child.is_running()


def test_a_forked_child_has_its_own_permits_and_leaves_its_parents_alone(running):
    with forking("""with permits.pool("p"), permits.system_prompt("Be brief.", {}) as env:
    if os.fork() == 0:
        with permits.pool("q"): sys.exit()
    print(os.wait()[1], env["OPENCODE_CONFIG_CONTENT"])
    sys.stdin.read()""") as parent:
        status, config = parent.stdout.readline().split(" ", 1)
        assert (status, Path(json.loads(config)["instructions"][0]).exists()) == ("0", True)
        assert [pool["name"] for pool in running.await_counts(1, 0)["pools"]] == ["p"]
    running.await_empty()


def test_a_grant_that_ran_out_unread_starts_nothing(running, probe):
    holder, other = running.connect(), running.connect()
    holder.hold("first")
    code = f"""import subprocess, opencode_permits as permits
with permits.pool("p", ttl=0.5): subprocess.run({probe.argv("late")})"""
    frozen = psutil.Popen([sys.executable, "-c", code])
    running.await_counts(1, 1)
    freeze(frozen)
    holder.call("lease.release", id="first")
    other.hold("second")
    frozen.resume()
    running.await_counts(1, 1)
    assert probe.started == []
    other.close()
    assert (frozen.wait(20), probe.ended) == (0, ["late"])


def test_a_sidecar_that_cannot_start_is_an_error_with_the_cause(sidecar, monkeypatch):
    monkeypatch.setenv(*patience(3).popitem())
    sidecar.home.touch()
    with pytest.raises(permits.SidecarUnavailableError, match="cannot use the state folder"):
        permits.turn(limit=1).__enter__()


def test_a_system_prompt_is_a_private_file_added_to_the_instructions():
    given = {"OPENCODE_CONFIG_CONTENT": '{"model": "a/b", "instructions": ["mine.md"], /* c */}'}
    with permits.system_prompt("Sé bref.", given) as env:
        config = json.loads(env["OPENCODE_CONFIG_CONTENT"])
        file = Path(config["instructions"].pop())
        assert config == {"model": "a/b", "instructions": ["mine.md"]}
        assert (file.name, file.read_text()) == ("system-prompt.md", "Sé bref.")
        assert file.stat().st_mode & 0o777 == 0o600
    assert not file.parent.exists()
    with permits.system_prompt(None, {"A": "b"}) as env:
        assert env == {"A": "b"}


@pytest.mark.parametrize(
    ("memberships", "files", "bound"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "3000", "memory.max": "5000"}, 3000),
        ("0::/", {"memory.max": "2000\n"}, 2000),
        ("5:cpu:/x\n4:memory:/docker/id", {"memory/memory.limit_in_bytes": "1000"}, 1000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": "9223372036854771712"}, None),
    ],
    ids=["v2 ancestor", "v2 container", "v1 container", "v1 unlimited"],
)
def test_memory_is_the_lowest_cgroup_bound(tmp_path, memberships, files, bound):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": memberships}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_memory(tmp_path) == (bound or psutil.virtual_memory().total)
