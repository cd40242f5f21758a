"""Refusals, waits and quotas through the real methods, and from one sidecar to the next."""

import asyncio
import json
import re
import sqlite3
from contextlib import closing

import pytest

from opencode_permits import PermitsError
from opencode_permits._models.local import servers as model_servers
from opencode_permits._models.local.loaded import Capacity, Loaded
from tests.harness.kv_cache import OVERFLOW
from tests.harness.refusals import FINAL, TOO_MANY, anthropic
from tests.harness.simulation import Machine, Shim, admitted, on_a_loop, settle

ADAPTIVE = {"models": {"*": {"concurrency": "adaptive"}}}
KIMI = TOO_MANY["kimi"]


def refuse(shim, request, shape=KIMI):
    """A task that ends with the verdict."""
    reply = {
        "status": shape.status,
        "error": json.dumps(shape.body),
        "headers": dict(shape.headers),
    }
    return shim.ask("_host.finish", id=request.id, outcome=reply)


def answer(shim, request, headers=(), **usage):
    shim.update(request, responding=True, headers=dict(headers))
    shim.finish(request, usage=usage)


async def burst(shim, size, name="s", **fact):
    requests = [shim.request([f"{name}{n}"], **fact) for n in range(size)]
    await settle()
    return requests


async def learn_a_cap_of_three(shim, **fact):
    requests = await burst(shim, 6, **fact)
    verdicts = [refuse(shim, request) for request in requests[3:]]
    await settle()
    for request in requests[:3]:
        answer(shim, request)
    return await asyncio.gather(*verdicts)


def notes(shim):
    return {pool.name: pool.note for pool in shim.call("lease.list").pools if pool.note}


def restarted(machine, file):
    machine.store.close()
    return Machine(file)


@on_a_loop
async def test_a_refusal_is_in_doubt_until_another_request_is_served_and_then_goes_first():
    shim = Shim(ADAPTIVE)
    served, refused = await burst(shim, 2)
    verdict = refuse(shim, refused)
    await shim.pass_time(20)
    newcomer = shim.request(["new"])
    assert await admitted(verdict, newcomer) == [False, False]
    shim.update(served, responding=True)
    await shim.pass_time(1)
    assert verdict.result().retry
    again = shim.request(["s1"])
    await settle()
    shim.finish(served)
    assert await admitted(again, newcomer) == [True, False]


@on_a_loop
async def test_a_retry_is_never_the_probe():
    shim = Shim(ADAPTIVE)
    await learn_a_cap_of_three(shim)
    for request in await burst(shim, 3, "earlier"):
        answer(shim, request)
    await burst(shim, 3, "other")
    retry = shim.request(["s5"])
    await shim.pass_time(100)
    assert not retry.done()
    retry.end()
    first_attempt = shim.request(["new"])
    assert await admitted(first_attempt) == [True]


@pytest.mark.parametrize("shape", [*FINAL.values(), KIMI], ids=[*FINAL, "all refused"])
@on_a_loop
async def test_a_final_refusal_or_an_outage_is_left_to_opencode_and_teaches_nothing(shape):
    shim = Shim(ADAPTIVE)
    requests = await burst(shim, 4)
    verdicts = await asyncio.gather(*(refuse(shim, request, shape) for request in requests))
    assert {(v.retry, v.retry_later, v.resend_in_ms) for v in verdicts} == {(False, False, None)}
    assert (notes(shim), await admitted(*await burst(shim, 9))) == ({}, [True] * 9)


@pytest.mark.parametrize("options", [ADAPTIVE, {"models": {"p": {"concurrency": 9}}}])
@on_a_loop
async def test_a_stated_wait_closes_the_pool_for_everyone_and_then_one_tests_the_water(options):
    one = Shim(options)
    other = Shim(options, one.machine)
    [request] = await burst(one, 1)
    assert (await refuse(one, request, anthropic(30))).retry
    waiting = await burst(other, 3, "t")
    await one.pass_time(29.9)
    assert await admitted(*waiting) == [False] * 3
    line = [params for method, params in other.heard if method == "_host.waiting"][-1].lines["t0"]
    assert re.search(r"a request slot at p(/m)?, closed by a refusal until \d\d:\d\d:\d\d$", line)
    await one.pass_time(10)
    assert await admitted(*waiting) == [True, False, False]
    other.update(waiting[0], responding=True)
    assert await admitted(*waiting) == [True] * 3


@on_a_loop
async def test_each_model_and_account_has_its_own_limit():
    shim = Shim(ADAPTIVE)
    await learn_a_cap_of_three(shim, account="aa")
    for fact, at_once in (({"account": "aa"}, 3), ({"account": "bb"}, 5), ({"model": "n"}, 5)):
        requests = await burst(shim, 5, "t", **{"account": "aa"} | fact)
        assert sum(await admitted(*requests)) == at_once
        for request in requests:
            request.end()


@on_a_loop
async def test_what_is_learnt_outlasts_the_sidecar_until_it_is_reset(tmp_path):
    file = tmp_path / "store.sqlite"
    shim = Shim(ADAPTIVE, Machine(file))
    await learn_a_cap_of_three(shim, account="aa")
    await shim.pass_time(125)
    assert notes(shim) == {"requests:p/m": "3 at once, learnt 2 min ago from a 403"}

    shim = Shim(ADAPTIVE, restarted(shim.machine, file))
    assert all(await admitted(*await burst(shim, 5, "another account's ", account="bb")))
    requests = await burst(shim, 5, account="aa")
    assert sum(await admitted(*requests)) == 3
    shim.machine.services.models.forget("requests:p")
    assert all(await admitted(*requests))
    assert notes(Shim(ADAPTIVE, restarted(shim.machine, file))) == {}


@on_a_loop
async def test_a_stated_wait_outlasts_the_sidecar_until_it_is_reset(tmp_path):
    shim = Shim(ADAPTIVE, Machine(tmp_path / "store"))
    await refuse(shim, *await burst(shim, 1), anthropic(200))
    shim = Shim(ADAPTIVE, restarted(shim.machine, tmp_path / "store"))
    requests = await burst(shim, 2)
    await shim.pass_time(100)
    assert await admitted(*requests) == [False, False]
    shim.machine.services.models.forget("requests:p/m")
    assert await admitted(*requests) == [True, True]


def sql(file, statement):
    with closing(sqlite3.connect(file)) as database, database:
        database.execute(statement)


@pytest.mark.parametrize(
    ("damage", "warning", "learns_again"),
    [
        (lambda file: file.write_text("not a database " * 99), "is damaged", True),
        (lambda file: file.write_bytes(file.read_bytes()[:5000]), "is damaged", True),
        (lambda file: sql(file, "UPDATE learnt SET value = '[-1]'"), "has a damaged row", True),
        (lambda file: sql(file, "UPDATE learnt SET lapses = 1"), None, True),
        (lambda file: sql(file, "PRAGMA user_version = 2"), "later release's format", False),
        (lambda file: file.unlink() or file.mkdir(), "cannot be used", False),
    ],
)
@on_a_loop
async def test_a_bad_store_costs_only_the_memory(tmp_path, damage, warning, learns_again):
    file = tmp_path / "store.sqlite"
    shim = Shim(ADAPTIVE, Machine(file))
    await learn_a_cap_of_three(shim)
    shim.machine.store.close()
    damage(file)
    shim = Shim(ADAPTIVE, Machine(file))
    assert notes(shim) == {}
    await learn_a_cap_of_three(shim)
    warnings = [params.message for method, params in shim.heard if method == "_host.notice"]
    assert [warning in each for each in warnings] == [True] * bool(warning)
    assert notes(shim)
    assert bool(notes(Shim(ADAPTIVE, restarted(shim.machine, file)))) == learns_again


@on_a_loop
async def test_a_store_of_format_1_opens(tmp_path):
    file = tmp_path / "store.sqlite"
    columns = "kind TEXT, name TEXT, value TEXT, clock REAL, saved REAL, lapses REAL"
    sql(file, f"CREATE TABLE learnt ({columns}, PRIMARY KEY (kind, name))")
    sql(file, "PRAGMA user_version = 1")
    for kind, name, value in (
        ("account", "p", '"aa"'),
        ("gate", "requests:p/m", '[3, 1000.0, "a 429", 5.0, 1000.0]'),
        ("quota", "requests-per-minute:p/m", "[50, 1000.0]"),
        ("spent", "requests-per-minute:p/m", "[[1060.0, 7]]"),
        ("unified", "tokens:p", "[8192, 4]"),
    ):
        sql(file, f"INSERT INTO learnt VALUES ('{kind}', '{name}', '{value}', 1000, 9e9, 9e9)")
    pools = Shim(ADAPTIVE, Machine(file)).call("lease.list").pools
    assert [(pool.limit, pool.used, pool.note) for pool in pools] == [
        (50, 7, "50 a minute, learnt 0 s ago from the provider's headers"),
        (3, 0, "3 at once, learnt 0 s ago from a 429"),
        (0, 0, "8192 tokens for all requests together, learnt from an overflow"),
    ]


@on_a_loop
async def test_requests_per_minute_slide_and_outlast_the_sidecar(tmp_path):
    options = {"models": {"p": {"requestsPerMinute": 3}}}
    shim = Shim(options, Machine(tmp_path / "store"))
    for _ in range(3):
        answer(shim, *await burst(shim, 1))
        await shim.pass_time(10)
    # Saved at 20 s, and no real time has passed since.
    shim = Shim(options, restarted(shim.machine, tmp_path / "store"))
    requests = await burst(shim, 3)
    for seconds, expected in ((38, 0), (2, 1), (10, 2), (10, 3)):
        await shim.pass_time(seconds)
        assert sum(await admitted(*requests)) == expected


@on_a_loop
async def test_a_long_answer_counts_only_in_the_minute_in_which_it_was_asked():
    shim = Shim({"models": {"p": {"requestsPerMinute": 1}}})
    first, second = await burst(shim, 2)
    await shim.pass_time(5)
    shim.update(first, sent=True)
    await shim.pass_time(60.9)
    assert not second.done()
    await shim.pass_time(0.2)
    assert second.done()


@on_a_loop
async def test_tokens_are_reserved_by_estimate_and_settled_by_usage():
    shim = Shim({"models": {"p": {"tokensPerMinute": 1000, "outputReserve": 400}}})
    requests = await burst(shim, 4)
    assert await admitted(*requests) == [True, True, False, False]
    answer(shim, requests[0], prompt_tokens=90, completion_tokens=10)
    assert await admitted(*requests) == [True, True, True, False]
    answer(shim, requests[1], prompt_tokens=900, completion_tokens=10)
    answer(shim, requests[2])
    await shim.pass_time(59)
    assert [pool.used for pool in shim.call("lease.list").pools if "tokens" in pool.name] == [1410]
    await shim.pass_time(1)
    assert requests[3].done()


@pytest.mark.parametrize(("given", "at_once"), [({}, 3), ({"requestsPerMinute": 9}, 8)])
@on_a_loop
async def test_a_quota_is_taken_from_headers_with_what_others_have_used(given, at_once):
    shim = Shim({"models": {"p": {"concurrency": "adaptive", **given}}})
    quota = {"limit": "5", "remaining": "3", "reset": "30s"}
    headers = {f"x-ratelimit-{name}-requests": value for name, value in quota.items()}
    answer(shim, *await burst(shim, 1), headers=headers)
    assert sum(await admitted(*await burst(shim, 12))) == at_once


@on_a_loop
async def test_a_budget_applies_once_the_cache_has_overflowed_and_while_its_size_stays(
    monkeypatch, tmp_path
):
    loaded = [Loaded(Capacity(5000, 4))]
    monkeypatch.setattr(model_servers, "discover", lambda *_: loaded[0])

    async def at_once(shim):
        requests = await burst(shim, 6, "t")
        await requests[0]
        count = sum(await admitted(*requests))
        for request in requests[1:]:
            request.end()
        return count, requests[0]

    shim = Shim({"auto": True}, Machine(tmp_path / "store"))
    count, victim = await at_once(shim)
    assert (count, shim.finish(victim, error=json.dumps(OVERFLOW))) == (4, True)
    machine = restarted(shim.machine, tmp_path / "store")
    assert (await at_once(Shim({"auto": True}, machine)))[0] == 2
    loaded[0] = Loaded(Capacity(4000, 4))
    assert (await at_once(Shim({"auto": True}, restarted(machine, tmp_path / "store"))))[0] == 4


@on_a_loop
async def test_a_quota_that_one_served_request_exceeds_was_misread():
    shim = Shim(ADAPTIVE)
    headers = {"x-ratelimit-limit-tokens": "3000", "x-ratelimit-reset-tokens": "1s"}
    for _ in range(3):
        [request] = await burst(shim, 1)
        assert request.done()
        answer(shim, request, headers=headers, prompt_tokens=10_000)


@on_a_loop
async def test_one_probe_that_fails_does_not_lift_a_local_servers_limit(monkeypatch):
    def busy(*_):
        raise PermitsError("timed out")

    monkeypatch.setattr(model_servers, "discover", lambda *_: Loaded(Capacity(5000, 2)))
    shim = Shim({"auto": True})
    await shim.request(["first"])
    await shim.pass_time(2)
    monkeypatch.setattr(model_servers, "discover", busy)
    requests = await burst(shim, 4)
    await requests[0]
    assert sum(await admitted(*requests)) == 1
