import subprocess
import sys

import pytest

from opencode_permits._ledger import Claim, Entry, Ledger


def ask(ledger, *claims, ticket=0):
    entry = ledger.acquire(tuple(Claim(*c) for c in claims), now=0, ticket=ticket, ttl=30)
    ledger.grant(0)
    return entry


def test_a_light_request_never_starves_a_heavy_one():
    ledger = Ledger()
    first, heavy, light = (ask(ledger, ("kv", 4, weight)) for weight in (1, 4, 1))
    assert light.granted is None
    ledger.release(first)
    assert ledger.grant(0) == [heavy]


def test_a_request_heavier_than_its_pool_runs_alone():
    ledger = Ledger()
    huge, light = ask(ledger, ("kv", 4, 9)), ask(ledger, ("kv", 4, 1))
    assert (huge.granted, light.granted) == (0, None)


def test_others_pass_a_stuck_waiter_only_into_room_it_does_not_need():
    ledger = Ledger()
    ask(ledger, ("builds", 1))
    stuck = ask(ledger, ("builds", 1), ("all", 2))
    passes, waits = ask(ledger, ("all", 2)), ask(ledger, ("all", 2))
    assert (stuck.granted, passes.granted, waits.granted) == (None, 0, None)


@pytest.mark.parametrize("limit_of_shared_pool", [0, 1])
def test_a_hand_off_never_scans_the_queue(monkeypatch, limit_of_shared_pool):
    def places_compared(waiters):
        ledger = Ledger()
        claims = ("a", 1), ("b", limit_of_shared_pool)
        first, second, *_ = [ask(ledger, *claims, ticket=n) for n in range(waiters)]
        reads = []
        with monkeypatch.context() as patch:
            patch.setattr(
                Entry, "__getattribute__", lambda *a: reads.append(1) or object.__getattribute__(*a)
            )
            ledger.release(first)
            assert ledger.grant(0) == [second]
        return len(reads)

    assert places_compared(5000) == places_compared(50)


def test_the_ledger_imports_no_clock_socket_or_logger():
    code = "import sys, opencode_permits._ledger; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"asyncio", "socket", "logging", "structlog", "pydantic"} & set(loaded)
