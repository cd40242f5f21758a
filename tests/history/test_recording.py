"""What the sidecar's real methods leave in the store."""

import sqlite3
import threading
from contextlib import closing

import pytest

from opencode_permits._machine.costs import Cost
from opencode_permits._store import store
from opencode_permits._store.tallies import Tally
from tests.harness.simulation import FOR_EVER_MS, Machine, Peer, Shim, admitted, on_a_loop, settle
from tests.harness.wait import until
from tests.history.records import columns, report
from tests.machine.computer import teach
from tests.models.test_learning import ADAPTIVE, answer, burst, learn_a_cap_of_three, refuse

BUILDS = {"pools": {"builds": {"concurrency": 1, "commands": ["make *"]}}}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "store.sqlite"


def told(machine, file):
    machine.store.close()
    until(lambda: machine.store._writer is None)  # `close` gives up on a slow disk
    return report(file)


def about(milliseconds):
    """A timeout starts at a ticket, which is real time and not the test's."""
    return pytest.approx(milliseconds, abs=2000)


def ask(machine, **limits):
    pools = [{"name": name, "limit": limit} for name, limit in limits.items()]
    return Peer(machine).ask("lease.acquire", pools=pools, ttlMs=FOR_EVER_MS)


@on_a_loop
async def test_work_that_does_not_wait_leaves_no_file_and_no_timer(file):
    shim = Shim(BUILDS, Machine(file))
    for _ in range(3):
        call = shim.shell(["s"], "make all")
        await shim.pass_time(5)
        call.end()
    await shim.pass_time(5)
    assert told(shim.machine, file)["waits"] == 0
    assert not file.exists()
    assert shim.machine.clock.next_alarm() is None


@on_a_loop
async def test_a_wait_is_charged_to_the_pools_that_held_it_up_while_they_did(file):
    machine = Machine(file)
    first, second = ask(machine, a=1), ask(machine, b=1)
    waiter = ask(machine, roomy=5, a=1, b=1)
    await machine.pass_time(10)
    first.end()
    await machine.pass_time(20)
    second.end()
    assert await admitted(waiter) == [True]
    found = told(machine, file)
    assert (found["waits"], found["waitedMs"]) == (1, 30_000)
    waited = dict(columns(found["pools"], "pool", "waitedMs"))
    assert waited == pytest.approx({"a": 5_000, "b": 25_000}, abs=100)


@on_a_loop
async def test_every_waiter_of_a_long_queue_is_looked_at_again(file):
    machine = Machine(file)
    machine.scheduler.pause(10)
    holder, waiters = ask(machine, a=1), [ask(machine, a=1) for _ in range(350)]
    await machine.pass_time(20)
    machine.scheduler.override({"a": 2})
    await machine.pass_time(100)
    for waiter in waiters:
        waiter.end()
    assert await admitted(holder) == [True]
    pools = columns(told(machine, file)["pools"], "pool", "setBy", "limit", "waits", "longestMs")
    assert pools == [
        ("a", "override", 2, 350, pytest.approx(100_000, abs=500)),
        ("(restart)", "sidecar", None, 1, 10_000),
    ]


@on_a_loop
async def test_timeouts_and_interrupts_count_under_the_root_session(file):
    shim = Shim(BUILDS | {"queue": {"timeoutMs": 8000}}, Machine(file))
    _, _, interrupted = (shim.shell([root, "child"], "make all") for root in "abc")
    await shim.pass_time(3)
    interrupted.end()
    await shim.pass_time(60)
    found = told(shim.machine, file)
    assert columns(found["pools"], "pool", "waitedMs", "timeouts", "interrupts") == [
        ("builds", about(11_000), 1, 1)
    ]
    assert columns(found["sessions"], "session", "project", "waitedMs") == [
        ("b", "/project", about(8000)),
        ("c", "/project", 3000),
    ]


@on_a_loop
async def test_a_timeout_in_the_wait_for_a_subagents_slot_is_one(file):
    options = {"subagent": {"concurrency": 1, "scope": "session"}, "queue": {"timeoutMs": 8000}}
    shim = Shim(options, Machine(file))
    for child in "ab":
        shim.begin(["root", child], "subagent")
        shim.request(["root", child])
    await shim.pass_time(60)
    assert columns(told(shim.machine, file)["pools"], "pool", "waitedMs", "timeouts") == [
        ("subagent:session", about(8000), 1)
    ]


@on_a_loop
async def test_refusals_retries_and_the_learnt_limit_are_told_as_the_providers(file):
    shim = Shim(ADAPTIVE, Machine(file))
    await learn_a_cap_of_three(shim)
    again = [shim.request([f"s{n}"]) for n in range(3, 20)]
    await shim.pass_time(4.9)
    for request in again:
        answer(shim, request)
        await settle()
    found = told(shim.machine, file)
    assert found["refusals"] == [
        {"pool": "requests:p/m", "count": 3, "meanings": {"cap": 3}, "retries": 3}
    ]
    assert columns(found["limits"], "pool", "limit", "learntFrom") == [("requests:p/m", 3, "a 403")]
    assert columns(found["pools"], "pool", "setBy", "limit") == [("requests:p/m", "provider", 3)]
    assert found["suggestion"]["paste"] is None


@pytest.mark.parametrize(("models", "key"), [({"p": {"concurrency": 9}}, "p"), ({}, "*")])
@on_a_loop
async def test_refusals_that_nothing_learns_from_call_for_adaptive(file, models, key):
    shim = Shim({"models": models}, Machine(file))
    for request in await burst(shim, 3):
        await refuse(shim, request)
    paste = told(shim.machine, file)["suggestion"]["paste"]
    assert paste == f'"models": {{"{key}": {{"concurrency": "adaptive"}}}}'


@on_a_loop
async def test_a_reclaim_is_kept_and_no_command_or_label_is(file):
    shim = Shim(BUILDS, Machine(file))
    shim.shell(["a"], "make SECRET"), shim.shell(["b"], "make SECRET")
    shim.machine.run("builds", label="opencode run SECRET")
    await shim.pass_time(5)
    shim.connection.close()
    found = told(shim.machine, file)
    assert {"pool": "builds", "reason": "connection closed", "count": 1} in found["reclaims"]
    assert dict(columns(found["projects"], "project", "waits")) == {"/project": 1, None: 1}
    assert b"SECRET" not in file.read_bytes()


@on_a_loop
async def test_commands_are_summed_by_kind_with_the_heaviest_first(file):
    machine = Machine(file)
    teach(machine.store, "pytest …", "/p", Cost(10**8, 1, 5, 0))
    teach(machine.store, "cargo build", "/p", Cost(3 * 10**9, 4, 10, 0), Cost(10**9, 2, 30, 0))
    keys = "kind", "runs", "peakBytes", "meanCores", "ranMs"
    assert columns(told(machine, file)["commands"], *keys) == [
        ("cargo build", 2, 3 * 10**9, 2.5, 40_000),
        ("pytest …", 1, 10**8, 1, 5000),
    ]


@on_a_loop
async def test_a_locked_file_delays_no_grant_and_gives_a_warning(file, monkeypatch):
    monkeypatch.setattr(store, "_PATIENCE", 0.05)
    machine = Machine(file)
    with closing(sqlite3.connect(file)) as other:
        other.execute("BEGIN EXCLUSIVE")
        holder, waiter = ask(machine, a=1), ask(machine, a=1)
        await machine.pass_time(5)
        holder.end()
        assert await admitted(waiter) == [True]
        [warning] = until(lambda: Peer(machine).call("lease.stats").warnings)
    assert "database is locked" in warning
    machine.store.learnt("requests:p", 3, "a 429")
    assert told(machine, file)["limits"]


def test_a_stuck_disk_drops_what_is_beyond_a_bound(file, monkeypatch):
    stuck, freed, connect = threading.Event(), threading.Event(), sqlite3.connect

    def connect_slowly(*arguments, **options):
        stuck.set()
        freed.wait()
        return connect(*arguments, **options)

    monkeypatch.setattr(sqlite3, "connect", connect_slowly)
    monkeypatch.setattr(store, "MOST_PENDING", 100)
    kept = store.Store(file, lambda: 0)
    kept.add([Tally("reclaim", "a")])
    stuck.wait()
    for number in range(1000):
        kept.add([Tally("reclaim", "a")])
        kept.keep("cost", str(number), number, lasts=60)
    assert "too slowly" in kept.trouble
    freed.set()
    until(lambda: columns(report(file)["reclaims"], "count") == [(51,)])
    assert len(list(store.Store(file, lambda: 0).recall("cost", int))) == 50
