"""What takes minutes or exact timing on a real host: here the test moves the clock."""

import asyncio
import functools

import pytest

from opencode_permits._errors import RpcError
from tests.sidecar.fake_shim import FakeShim, settle

SERVERS = {"pools": {"npm": {"concurrency": 1, "commands": ["npm *"]}}}
OVERFLOW = '{"error":{"code":500,"message":"Context size has been exceeded."}}'


def on_a_loop(test):
    return functools.wraps(test)(lambda **arguments: asyncio.run(test(**arguments)))


async def dev_server(shim, session):
    call = shim.begin([session], "call", tool="shell", command="npm run dev")
    await call
    shim.update(call, shell="sh_1")


@on_a_loop
async def test_a_call_behind_its_own_trees_shell_fails_after_two_minutes():
    shim = FakeShim(SERVERS)
    await dev_server(shim, "root")
    own, other = (
        shim.begin(lineage, "call", tool="shell", command="npm test")
        for lineage in (["root", "child"], ["another root"])
    )
    await shim.pass_time(0)
    await shim.pass_time(119)
    assert not own.done()
    await shim.pass_time(1)
    with pytest.raises(RpcError, match=r"pool npm.*background shell sh_1 \(`npm run dev`\)"):
        own.result()
    await shim.pass_time(1000)
    assert not other.done()


@on_a_loop
async def test_a_call_behind_a_waiter_that_is_behind_its_shell_fails_too():
    shim = FakeShim({"pools": SERVERS["pools"] | {"all": {"concurrency": 1, "tools": ["*"]}}})
    await dev_server(shim, "root")
    shim.begin(["another root"], "call", tool="shell", command="npm test")
    read = shim.begin(["root"], "call", tool="read")
    await shim.pass_time(0)
    await shim.pass_time(120)
    assert "sh_1" in str(read.exception())


@pytest.mark.parametrize("name", ["step", "subagent"])
@on_a_loop
async def test_a_users_pool_cannot_be_taken_for_a_built_in_one(name):
    one = {"concurrency": 1, "scope": "session"}
    shim = FakeShim(
        {"tool": {"concurrency": 1}, "subagent": one, "pools": {name: one | {"tools": ["*"]}}}
    )
    lineage = ["root", "child"] if name == "subagent" else ["root"]
    if name == "subagent":
        await shim.begin(lineage, "subagent")
    call = shim.begin(lineage, "call", tool="read")
    await settle()
    assert call.done()


@on_a_loop
async def test_a_wait_of_two_seconds_is_told_once_for_each_burst():
    shim = FakeShim({"tool": {"concurrency": 1}})

    def notices():
        return [params.message for method, params in shim.heard if method == "_host.notice"]

    for bursts in (1, 2):
        calls = [shim.begin(["s"], "call", tool=tool) for tool in ("shell", "read", "grep")]
        await shim.pass_time(1.9)
        assert len(notices()) == bursts - 1
        await shim.pass_time(0.2)
        await shim.pass_time(5)
        assert notices() == ["read and 1 more wait for step (1/1), behind shell"] * bursts
        for call in calls:
            await call
            shim.end(call)
        await shim.pass_time(0)
        assert shim.heard[-1][1].lines == {}


@on_a_loop
async def test_one_timeout_covers_the_wait_for_the_step_and_for_the_pools():
    shim = FakeShim(SERVERS | {"tool": {"concurrency": 1}, "queue": {"timeoutMs": 10_000}})
    await dev_server(shim, "another root")
    first = shim.begin(["s"], "call", tool="read")
    second = shim.begin(["s"], "call", tool="shell", command="npm test")
    await shim.pass_time(6)
    shim.end(first)
    await shim.pass_time(4.1)
    assert "pool npm (1 of 1 in use, held by shell in another root" in str(second.exception())
    assert list(shim.desk.ledger.pools) == ["npm"]


@on_a_loop
async def test_an_overflow_is_retried_alone_once_and_then_left_to_opencode():
    shim = FakeShim({"models": {"p": {"tokens": 10_000, "outputReserve": 100}}})
    await (first := shim.request(["s"]))
    assert shim.finish(first, error=OVERFLOW) is True
    retry, other = shim.request(["s"]), shim.request(["t"])
    await settle()
    assert (retry.done(), other.done()) == (True, False)
    assert shim.finish(retry, error=OVERFLOW) is False
    shim.end(other)

    await (succeeds := shim.request(["s"]))
    shim.finish(succeeds)
    together = shim.request(["s"]), shim.request(["t"])
    await settle()
    assert all(request.done() for request in together)


@on_a_loop
async def test_siblings_on_a_cold_prefix_wait_for_the_first_response():
    shim = FakeShim({"precache": {}})
    first, *rest = (shim.request(["root", child], prefix="abc") for child in "abc")
    await settle()
    assert [request.done() for request in (first, *rest)] == [True, False, False]
    shim.update(first, responding=True)
    await settle()
    assert all(request.done() for request in rest)


@on_a_loop
async def test_the_wait_for_a_warm_prefix_is_bounded():
    shim = FakeShim({"precache": {}, "queue": {"timeoutMs": 1000}})
    _, second = (shim.request(["root", child], prefix="abc") for child in "ab")
    await shim.pass_time(15.1)
    assert second.result()
