"""A client of the public methods that has one holder and nine waiters, at a TTL of 2 s."""

from tests.harness.simulation import FOR_EVER_MS, Machine, Peer, admitted, on_a_loop

POOLS = [{"name": "p", "limit": 1}]


async def ten_and_another_clients():
    machine = Machine()
    client = Peer(machine)
    works = [client.ask("lease.acquire", pools=POOLS, ttlMs=2000) for _ in range(10)]
    await admitted(*works)
    return (
        machine,
        client,
        works,
        Peer(machine).ask("lease.acquire", pools=POOLS, ttlMs=FOR_EVER_MS),
    )


@on_a_loop
async def test_a_frozen_client_keeps_the_next_out_for_one_ttl_and_loses_no_waiter():
    machine, _, works, other = await ten_and_another_clients()
    await machine.pass_time(2)
    assert await admitted(other, works[1]) == [True, False]
    other.end()
    await machine.pass_time(18)
    assert await admitted(*works) == [True] * 10


@on_a_loop
async def test_when_it_wakes_its_waiters_have_their_old_places():
    machine, client, works, other = await ten_and_another_clients()
    await machine.pass_time(2)
    later = Peer(machine).ask("lease.acquire", pools=POOLS)
    await admitted(later)
    client.call("lease.renew", ids=[])
    other.end()
    assert await admitted(works[1], later) == [True, False]


@on_a_loop
async def test_a_client_that_talks_but_lets_a_lease_lapse_keeps_its_places():
    machine, client, works, other = await ten_and_another_clients()
    await machine.pass_time(1.5)
    client.call("lease.renew", ids=[])
    await machine.pass_time(0.5)
    assert await admitted(works[1], other) == [True, False]
