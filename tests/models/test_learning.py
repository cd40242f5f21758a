"""Refusals, waits and quotas through the real methods, and from one sidecar to the next."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest

from opencode_permits import PermitsError
from opencode_permits._models.local import servers as model_servers
from opencode_permits._models.local.loaded import Capacity, Loaded
from tests.harness.kv_cache import OVERFLOW
from tests.harness.refusals import FINAL, TOO_MANY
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
    await asyncio.gather(*verdicts)
    answer(shim, *await burst(shim, 1, **fact))


def notes(shim):
    return {pool.name: pool.note for pool in shim.call("lease.list").pools if pool.note}


def restarted(machine, file):
    machine.store.close()
    return Machine(file)


@on_a_loop
async def test_one_refusal_beside_a_hung_request_holds_back_only_its_own_retry(tmp_path):
    shim = Shim(ADAPTIVE, Machine(tmp_path / "store"))
    _, refused = await burst(shim, 2)
    verdict = refuse(shim, refused, TOO_MANY["anthropic-529"])
    assert await admitted(verdict, *await burst(shim, 3, "new")) == [False, True, True, True]
    await shim.pass_time(3)
    assert (verdict.result().retry_later, await admitted(shim.request(["s1"]))) == (True, [True])
    assert notes(shim) == notes(Shim(ADAPTIVE, restarted(shim.machine, tmp_path / "store"))) == {}


@on_a_loop
async def test_a_retry_waits_for_one_of_those_that_it_was_refused_beside():
    shim = Shim(ADAPTIVE)
    [served] = await burst(shim, 1, "other")
    await shim.pass_time(5)
    assert (await refuse(shim, *await burst(shim, 1))).retry
    [again] = await burst(shim, 1)
    assert not again.done()
    answer(shim, served)
    assert await admitted(again) == [True]


@on_a_loop
async def test_time_alone_drops_a_weak_limit_however_hung_the_answers_are():
    shim = Shim(ADAPTIVE)
    await burst(shim, 1, "hung")
    await shim.pass_time(5)
    for name in "ab":
        await refuse(shim, *await burst(shim, 1, name))
    waiting = await burst(shim, 40)
    for seconds, at_once in (1, 0), (1, 1), (3, 3), (3, 40):
        await shim.pass_time(seconds)
        assert sum(await admitted(*waiting)) == at_once


@on_a_loop
async def test_a_limit_is_still_probed_after_a_person_has_let_one_past_it():
    shim = Shim(ADAPTIVE)
    await learn_a_cap_of_three(shim)
    await burst(shim, 4, "hung")
    shim.call("lease.allow", key=shim.call("lease.list").waiting[0].key)
    await shim.pass_time(4)
    [waiter] = await burst(shim, 1)
    await shim.pass_time(2)
    assert waiter.done()


@pytest.mark.parametrize(("probes", "hours", "kept"), [(0, 2, True), (0, 3, False), (2, 23, True)])
@on_a_loop
async def test_a_limit_is_kept_in_proportion_to_its_evidence(probes, hours, kept):
    shim = Shim(ADAPTIVE)
    await learn_a_cap_of_three(shim)
    for round in range(probes):
        *served, probe = await burst(shim, 4, f"round {round} ")
        while not probe.done():
            await shim.pass_time(1)
        refuse(shim, probe)
        for request in served:
            answer(shim, request)
        await settle()
    answer(shim, *await burst(shim, 1))
    await shim.pass_time(hours * 3600)
    answer(shim, *await burst(shim, 1))
    assert bool(notes(shim)) == kept


@pytest.mark.parametrize("shape", [*FINAL.values(), KIMI], ids=[*FINAL, "all refused"])
@on_a_loop
async def test_a_final_refusal_or_an_outage_is_left_to_opencode_and_teaches_nothing(shape):
    shim = Shim(ADAPTIVE)
    requests = await burst(shim, 4)
    verdicts = await asyncio.gather(*(refuse(shim, request, shape) for request in requests))
    assert {(v.retry, v.retry_later, v.resend_in_ms) for v in verdicts} == {(False, False, None)}
    assert (notes(shim), await admitted(*await burst(shim, 9))) == ({}, [True] * 9)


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
    assert notes(shim) == {"requests:p/m": "3 at once, learnt 0 s ago from a 403"}

    shim = Shim(ADAPTIVE, restarted(shim.machine, file))
    assert all(await admitted(*await burst(shim, 5, "another account's ", account="bb")))
    requests = await burst(shim, 5, account="aa")
    assert sum(await admitted(*requests)) == 3
    shim.machine.services.models.forget("requests:p")
    assert all(await admitted(*requests))
    assert notes(Shim(ADAPTIVE, restarted(shim.machine, file))) == {}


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


@on_a_loop
async def test_a_budget_applies_once_the_cache_has_overflowed_and_while_its_size_stays(
    monkeypatch, tmp_path
):
    loaded = [Loaded(Capacity(5000, 4))]
    monkeypatch.setattr(model_servers, "discover", lambda *_, **__: loaded[0])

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
async def test_one_probe_that_fails_does_not_lift_a_local_servers_limit(monkeypatch):
    def busy(*_, **__):
        raise PermitsError("timed out")

    monkeypatch.setattr(model_servers, "discover", lambda *_, **__: Loaded(Capacity(5000, 2)))
    shim = Shim({"auto": True})
    await shim.request(["first"])
    await shim.pass_time(2)
    monkeypatch.setattr(model_servers, "discover", busy)
    requests = await burst(shim, 4)
    await requests[0]
    assert sum(await admitted(*requests)) == 1
