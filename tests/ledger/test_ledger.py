import subprocess
import sys

import pytest

from opencode_permits._ledger import Claim, Entry, Ledger, Rank, Room


def grant(ledger):
    return list(ledger.grant(0))


def ask(ledger, *claims):
    entry = Entry(tuple(Claim(*claim) for claim in claims), Rank(0, 0, 0), ttl=30)
    ledger.add(entry, now=0)
    grant(ledger)
    return entry


def test_a_light_waiter_never_starves_a_heavy_one():
    ledger = Ledger()
    first, heavy, light = (ask(ledger, ("kv", 4, weight)) for weight in (1, 4, 1))
    assert light.granted is None
    ledger.release(first)
    assert grant(ledger) == [heavy]


def test_a_waiter_heavier_than_its_pool_runs_alone():
    ledger = Ledger()
    huge, light = ask(ledger, ("kv", 4, 9)), ask(ledger, ("kv", 4, 1))
    assert (huge.granted, light.granted) == (0, None)


def test_a_long_queue_for_one_pool_keeps_one_seat_in_another():
    ledger = Ledger()
    running, *queued = (ask(ledger, ("builds", 1), ("shells", 4)) for _ in range(7))
    lights = [ask(ledger, ("shells", 4)) for _ in range(3)]
    assert [light.granted for light in lights] == [0, 0, None]
    assert [pool.key for pool in ledger.blocked_by(queued[-1])] == ["builds"]
    ledger.release(running)
    assert grant(ledger) == [queued[0]]


def test_a_stream_of_light_waiters_does_not_starve_one_that_needs_two_pools():
    ledger = Ledger()
    holders = [ask(ledger, (pool, 1)) for pool in "ab"]
    both = ask(ledger, ("a", 1), ("b", 1))
    for holder, pool in zip(holders, "ab", strict=True):
        light = ask(ledger, (pool, 1))
        ledger.release(holder)
        assert light not in grant(ledger)
    assert both.granted == 0


def test_a_pools_own_limit_moves_for_waiters_that_name_none():
    ledger = Ledger()
    ledger.set_room("p", Room(1))
    _, second, third = (ask(ledger, ("p", None)) for _ in range(3))
    ledger.set_room("p", Room(2))
    assert (grant(ledger), third.granted) == ([second], None)


@pytest.mark.parametrize("override", [0, 100])
def test_an_override_does_not_defeat_alone(override):
    ledger = Ledger({"p": override})
    first, alone, later = (ask(ledger, ("p", 4, 1, n == 1)) for n in range(3))
    ledger.release(first)
    assert (grant(ledger), later.granted) == ([alone], None)


def test_a_pool_tells_at_each_grant_whether_it_ran_short():
    ledger = Ledger()
    holder, _ = (ask(ledger, ("tight", 1), ("roomy", 4)) for _ in range(2))
    ledger.release(holder)
    short = [[pool.ran_short for pool in ledger.pools_of(entry)] for entry in ledger.grant(0)]
    assert short == [[True, False]]
    assert not ledger.pools["tight"].ran_short


SHAPES = {
    "one pool is unbounded": lambda n: [("a", 1), ("b", 0)],
    "one pool has room": lambda n: [("a", 1), ("b", 4)],
    "both are full": lambda n: [("a", 1), ("b", 1)],
    "they take turns at being full": lambda n: [("a", 4, 1 + n % 3), ("b", 4, 3 - n % 4 % 3)],
    "each has a pool of its own too": lambda n: [(f"own {n}", 1), ("a", 1)],
    "both of those": lambda n: [("a", 4, 1 + n % 3), ("b", 4, 3 - n % 4 % 3), (f"own {n // 2}", 1)],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_hand_off_never_scans_the_queue(monkeypatch, shape):
    def entries_read(waiters):
        ledger = Ledger()
        entries = [ask(ledger, *SHAPES[shape](n)) for n in range(waiters)]
        read = set()
        with monkeypatch.context() as patch:
            patch.setattr(
                Entry, "__getattribute__", lambda *a: read.add(a[0]) or object.__getattribute__(*a)
            )
            for holder in entries[:20]:
                assert holder.granted is not None
                ledger.release(holder)
                grant(ledger)
        return len(read)

    assert entries_read(3000) == entries_read(100)


def test_the_ledger_imports_no_clock_socket_or_logger():
    code = "import sys, opencode_permits._ledger; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"asyncio", "socket", "logging", "structlog", "pydantic"} & set(loaded)
