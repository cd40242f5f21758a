"""What takes minutes or exact timing on a real host: here the test moves the clock."""

import pytest
from structlog.testing import capture_logs

from opencode_permits._errors import RpcError
from opencode_permits._history import notices
from opencode_permits._models.local import servers as model_servers
from opencode_permits._models.local.loaded import Capacity, Loaded
from opencode_permits._scheduler import events
from tests.harness.simulation import Shim, admitted, on_a_loop, settle

SERVERS = {"pools": {"npm": {"concurrency": 1, "commands": ["npm *"]}}}
OVERFLOW = '{"error":{"code":500,"message":"Context size has been exceeded."}}'


async def dev_server(shim, session):
    call = shim.begin([session], "call", tool="shell", command="npm run dev")
    await call
    shim.update(call, shell="sh_1")


@on_a_loop
async def test_a_call_behind_its_own_trees_shell_fails_after_two_minutes():
    shim = Shim(SERVERS)
    await dev_server(shim, "root")
    own, other = (
        shim.begin(lineage, "call", tool="shell", command="npm test")
        for lineage in (["root", "child"], ["another root"])
    )
    await shim.pass_time(120)
    assert not own.done()
    await shim.pass_time(1)
    with pytest.raises(RpcError, match=r"pool npm.*background shell sh_1 \(`npm run dev`\)"):
        own.result()
    await shim.pass_time(1000)
    assert not other.done()


@on_a_loop
async def test_a_call_behind_a_waiter_that_is_behind_its_shell_fails_too():
    shim = Shim({"pools": SERVERS["pools"] | {"all": {"concurrency": 1, "tools": ["*"]}}})
    await dev_server(shim, "root")
    shim.begin(["another root"], "call", tool="shell", command="npm test")
    read = shim.begin(["root"], "call", tool="read")
    await shim.pass_time(121)
    assert "sh_1" in str(read.exception())


@pytest.mark.parametrize("name", ["step", "subagent"])
@on_a_loop
async def test_a_users_pool_cannot_be_taken_for_a_built_in_one(name):
    one = {"concurrency": 1, "scope": "session"}
    shim = Shim(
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
    shim = Shim({"tool": {"concurrency": 1}})

    def toasts():
        return [params.message for method, params in shim.heard if method == "_host.notice"]

    for bursts in (1, 2):
        calls = [shim.begin(["s"], "call", tool=tool) for tool in ("shell", "read", "grep")]
        await shim.pass_time(1.9)
        assert len(toasts()) == bursts - 1
        await shim.pass_time(5)
        rows = (
            "read waits (number 1 in line) for a slot among its session's tool calls (1 of 1),"
            " behind shell\ngrep waits (number 2 in line) for the same"
        )
        assert toasts() == [rows] * bursts
        for call in calls:
            await call
            call.end()
        await shim.pass_time(0.5)
        assert shim.heard[-1][1].lines == {}


@on_a_loop
async def test_one_timeout_covers_the_wait_for_the_step_and_for_the_pools():
    shim = Shim(SERVERS | {"tool": {"concurrency": 1}, "queue": {"timeoutMs": 10_000}})
    await dev_server(shim, "another root")
    first = shim.begin(["s"], "call", tool="read")
    second = shim.begin(["s"], "call", tool="shell", command="npm test")
    await shim.pass_time(6)
    first.end()
    await shim.pass_time(4.1)
    assert "pool npm (1 of 1 in use, held by shell in another root" in str(second.exception())
    assert list(shim.machine.scheduler.pools) == ["npm"]


@pytest.mark.parametrize("override", [None, 0, 10**6])
@on_a_loop
async def test_an_overflow_is_retried_alone_once_and_then_left_to_opencode(override):
    shim = Shim({"models": {"p": {"tokens": 10_000, "outputReserve": 100}}})
    shim.machine.scheduler.override({} if override is None else {"tokens:p": override})
    await (first := shim.request(["s"]))
    assert shim.finish(first, error=OVERFLOW) is True
    retry, other = shim.request(["s"]), shim.request(["t"])
    await settle()
    assert (retry.done(), other.done()) == (True, False)
    assert shim.finish(retry, error=OVERFLOW) is False
    other.end()

    await (succeeds := shim.request(["s"]))
    shim.finish(succeeds)
    together = shim.request(["s"]), shim.request(["t"])
    await settle()
    assert all(request.done() for request in together)


@on_a_loop
async def test_siblings_on_a_cold_prefix_wait_for_the_first_response():
    shim = Shim({"precache": {}})
    first, *rest = (shim.request(["root", child], prefix="abc") for child in "abc")
    await settle()
    assert [request.done() for request in (first, *rest)] == [True, False, False]
    shim.update(first, responding=True)
    await settle()
    assert all(request.done() for request in rest)


@on_a_loop
async def test_the_wait_for_a_warm_prefix_is_bounded():
    shim = Shim({"precache": {}, "queue": {"timeoutMs": 1000}})
    _, second = (shim.request(["root", child], prefix="abc") for child in "ab")
    await shim.pass_time(15.1)
    assert second.result()


@on_a_loop
async def test_queued_builds_leave_other_shells_their_room():
    pools = {"npm": SERVERS["pools"]["npm"], "shells": {"concurrency": 4, "tools": ["shell"]}}
    shim = Shim({"pools": pools})
    builds = [shim.shell(["s"], "npm test") for _ in range(7)]
    assert await admitted(*builds, shim.shell(["s"], "ls")) == [True] + [False] * 6 + [True]


@on_a_loop
async def test_a_queue_for_one_model_leaves_the_providers_other_models_their_room():
    shim = Shim({"models": {"p": {"concurrency": 3}, "p/m": {"concurrency": 1}}})
    queued = [shim.request([f"s{n}"]) for n in range(7)]
    other = shim.request(["t"], model="other")
    assert await admitted(*queued, other) == [True] + [False] * 6 + [True]


@pytest.mark.parametrize(("before", "after"), [(0, 5), (100, 5), (4, 20), (4, 0)])
@on_a_loop
async def test_an_edit_to_the_timeout_reaches_queued_calls(before, after):
    shim = Shim(SERVERS | {"queue": {"timeoutMs": before * 1000}})
    _, queued = (shim.shell(["s"], "npm test") for _ in range(2))
    await shim.pass_time(3)
    shim.configure(SERVERS | {"queue": {"timeoutMs": after * 1000}})
    await shim.pass_time((after or 1000) - 3.1)
    assert not queued.done()
    await shim.pass_time(0.2)
    assert f"timed out after {after}.0s" in str(queued.exception()) if after else not queued.done()


@on_a_loop
async def test_each_call_of_a_subagent_has_its_own_deadline():
    shim = Shim({"subagent": {"concurrency": 1}, "queue": {"timeoutMs": 10_000}})
    holder, _ = (shim.begin(["root", child], "subagent") for child in "ab")
    shim.request(["root", "a"])
    first = shim.shell(["root", "b"], "ls")
    await shim.pass_time(6)
    second = shim.shell(["root", "b"], "ls")
    await shim.pass_time(6)
    assert "waiting for pool subagent:machine" in str(first.exception())
    holder.end()
    assert await admitted(second) == [True]


@on_a_loop
async def test_a_queue_that_stands_still_is_not_looked_at(monkeypatch):
    shim = Shim(SERVERS)
    holder, *_ = (shim.shell([f"s{n}"], "npm test") for n in range(101))
    await shim.pass_time(10)
    assert [method for method, _ in shim.heard].count("_host.notice") == 100
    looks = []
    monkeypatch.setattr(notices.Notices, "_look", lambda _: looks.append(1))
    await shim.pass_time(1000)
    assert looks == []
    holder.end()
    await shim.pass_time(1)
    assert looks == [1]


@on_a_loop
async def test_a_listener_that_fails_stops_no_grant():
    shim = Shim(SERVERS)
    shim.machine.scheduler.listen(lambda event: 1 / 0)
    with capture_logs() as logs:
        first, second = (shim.shell(["s"], "npm test") for _ in range(2))
        await first
        first.end()
        assert await admitted(second) == [True]
    assert "a listener failed" in {line["event"] for line in logs}


@on_a_loop
async def test_a_discovered_limit_moves_without_changing_any_waiter(monkeypatch):
    loaded = {"m": Capacity(10**6, 1)}
    monkeypatch.setattr(
        model_servers, "discover", lambda _, model, __, **___: Loaded(loaded[model])
    )
    shim, heard = Shim({"models": {"p": {"concurrency": "auto"}}}), []
    first, *rest = (shim.request([f"s{n}"]) for n in range(6))
    await first
    await shim.pass_time(2)
    shim.machine.scheduler.listen(heard.append)

    loaded["m"] = Capacity(10**6, 4)
    shim.finish(first)
    await rest[3]
    assert await admitted(*rest) == [True] * 4 + [False]
    assert events.LimitMoved("requests:p") in heard
    assert events.Changed not in map(type, heard)
