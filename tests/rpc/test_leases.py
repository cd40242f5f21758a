"""The public methods, on a real sidecar."""

import json
import time
from pathlib import Path

import pytest

from tests.harness.sidecar import EMPTY
from tests.harness.wait import until


def code(client, request):
    return client.answer(request)["error"]["code"]


def ids(client, kind):
    return [entry["id"] for entry in client.call("lease.list")[kind]]


def test_a_waiting_acquire_does_not_block_the_release_it_needs(running):
    client = running.connect()
    client.hold("a")
    waiting = client.ask("b")
    assert client.call("lease.release", id="a") == {"released": True}
    assert client.answer(waiting)["result"]["id"] == "b"
    client.call("lease.release", id="b")
    assert client.call("lease.release", id="b") == {"released": False}
    assert client.call("lease.list") == EMPTY


def test_withdrawn_timed_out_and_duplicate_have_their_own_codes(running):
    client = running.connect()
    client.hold("a")
    withdrawn = client.ask("b")
    client.call("lease.release", id="b")
    requests = withdrawn, client.ask("c", timeoutMs=50), client.ask("a")
    assert [code(client, request) for request in requests] == [-32001, -32002, -32003]
    assert (ids(client, "leases"), ids(client, "waiting")) == (["a"], [])


def test_a_grant_that_crosses_a_cancellation_is_returned(running):
    client = running.connect()
    client.hold("a")
    waiting = client.ask("b")
    both = [{"jsonrpc": "2.0", "method": "lease.release", "params": {"id": id}} for id in "ab"]
    client.socket.send(json.dumps(both))
    client.answer(waiting)
    assert client.call("lease.list") == EMPTY


def test_a_holder_that_stops_renewing_loses_its_lease_and_no_sooner(running):
    silent, other = running.connect(), running.connect()
    silent.hold("kept", "q", ttlMs=600_000)
    asked = time.monotonic()
    silent.hold("a", ttlMs=400)
    other.hold("b")
    assert time.monotonic() - asked >= 0.4
    assert silent.call("lease.renew", ids=["a", "kept"]) == {"lost": ["a"]}
    [reclaim] = other.call("lease.stats")["reclaims"]
    assert (reclaim["pools"], reclaim["reason"]) == (["p"], "TTL passed")


def test_a_closed_connection_frees_everything_and_grants_none_of_its_own(running):
    leaver, other = running.connect(), running.connect()
    leaver.hold("a", ttlMs=600_000)
    leaver.ask("b")
    waiting = other.ask("c")
    leaver.close()
    assert "result" in other.answer(waiting)
    assert other.call("lease.stats")["grants"] == 2


def test_one_client_cannot_release_or_renew_anothers_lease(running):
    owner, stranger = running.connect(), running.connect()
    key = owner.hold("a")["key"]
    for guess in ("a", key):
        assert stranger.call("lease.release", id=guess) == {"released": False}
        assert stranger.call("lease.renew", ids=[guess]) == {"lost": [guess]}
    assert ids(owner, "leases") == ["a"]


def test_a_new_sidecar_counts_holders_before_it_grants(running):
    ticket = running.connect().hold("a")["ticket"]
    running.process.kill()
    running.start()
    newcomer, returner = running.connect(), running.connect()
    newcomer.ask("new")
    returner.hold("a", held=True)
    returner.ask("old", ticket=ticket + 1)
    newcomer.hold("granted when the pause is over", "q")
    assert ids(returner, "waiting") == ["old", "new"]


def test_a_sidecar_that_left_nothing_behind_costs_the_next_no_pause(running):
    client = running.connect()
    client.hold("a")
    client.call("lease.release", id="a")
    running.cli("stop")
    running.start()
    assert running.connect().hold("a", timeoutMs=1)["id"] == "a"


def test_a_sidecar_stopped_before_holders_return_leaves_the_pause_to_the_next(running):
    running.connect().hold("a")
    running.process.kill()
    second = running.start()
    second.terminate()
    second.wait()
    assert (running.home / "busy").exists()


def test_a_stopping_sidecar_answers_its_waiters_and_grants_nothing(running):
    holder, waiter = running.connect(), running.connect()
    holder.hold("a")
    waiting = waiter.ask("b")
    running.process.terminate()
    assert code(waiter, waiting) == -32006


def test_a_revoked_lease_cannot_be_resent(running):
    stuck, operator = running.connect(), running.connect()
    key = stuck.hold("a")["key"]
    waiting = operator.ask("b")
    operator.call("lease.revoke", key=key)
    assert "result" in operator.answer(waiting)
    assert stuck.call("lease.renew", ids=["a"]) == {"lost": ["a"]}
    assert code(stuck, stuck.ask("a", held=True)) == -32005
    assert code(operator, operator.send("lease.revoke", key=key)) == -32007


def test_an_override_wakes_waiters_survives_a_restart_and_resets(running):
    client = running.connect()
    client.hold("a")
    waiting = client.ask("b")
    client.call("pool.limit", name="p", limit=2)
    assert "result" in client.answer(waiting)
    running.process.kill()
    running.start()
    client = running.connect()
    client.hold("a"), client.hold("b")
    client.call("pool.limit", name="p", limit=None)
    [pool] = client.call("lease.list")["pools"]
    assert (pool["limit"], pool["used"], pool["overridden"]) == (1, 2, False)


def test_overrides_of_format_1_open(sidecar):
    sidecar.home.mkdir()
    (sidecar.home / "overrides.json").write_text('{"format": 1, "limits": {"builds": 2}}')
    sidecar.start()
    assert [(p["name"], p["limit"]) for p in sidecar.listing()["pools"]] == [("builds", 2)]


@pytest.mark.slow
def test_one_connection_may_have_twenty_thousand_waiters(running):
    client = running.connect()
    for id in range(20_001):
        client.send("lease.acquire", id=id, pools=[{"name": "p", "limit": 1}], ttlMs=600_000)
    assert client.call("lease.list")["pools"][0]["waiting"] == 20_000
    client.close()
    until(lambda: running.listing() == EMPTY)


def test_discover_answers_with_the_published_document(running):
    published = json.loads((Path(__file__).parents[2] / "schemas/openrpc.json").read_text())
    assert running.connect().call("rpc.discover") == published
    assert not [method for method in published["methods"] if method["name"].startswith("_")]
