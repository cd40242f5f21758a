"""Stated waits, a plan's windows, and the quotas that headers count down."""

import re

import pytest

from tests.harness.refusals import anthropic
from tests.harness.simulation import Machine, Shim, admitted, on_a_loop, settle
from tests.models.simulated_provider import window
from tests.models.test_learning import ADAPTIVE, answer, burst, notes, refuse, restarted

SMALL, LARGE = {"text": {"words": 3000}}, {"text": {"words": 60_000}}
HOURS = {"models": {"*": {"concurrency": "adaptive", "maxWait": "6h"}}}


def warnings(shim):
    return [params.message for method, params in shim.heard if method == "_host.notice"]


async def closed(shim, shape, **fact):
    """The retry of a request that was told to wait."""
    assert (await refuse(shim, *await burst(shim, 1, "refused", **fact), shape)).retry
    [retry] = await burst(shim, 1, "refused", **fact)
    assert not retry.done()
    return retry


@pytest.mark.parametrize("options", [ADAPTIVE, {"models": {"p": {"concurrency": 9}}}])
@on_a_loop
async def test_a_wait_holds_everyone_and_then_one_goes_first(options):
    one = Shim(options)
    other = Shim(options, one.machine)
    retry = await closed(one, anthropic(30))
    waiting = await burst(other, 3, "t")
    await one.pass_time(29.9)
    assert await admitted(retry, *waiting) == [False] * 4
    reason = one.call("lease.list").waiting[0].reason
    assert re.search(r"a request slot at p/m, closed by a refusal until \d\d:\d\d:\d\d", reason)
    await one.pass_time(2)
    assert await admitted(retry, *waiting) == [True, False, False, False]
    await one.pass_time(1.2)  # with no answer, and no refusal
    assert await admitted(retry, *waiting) == [True] * 4


@pytest.mark.parametrize("options", [ADAPTIVE, {"models": {"p": {"concurrency": 1}}}])
@pytest.mark.parametrize("other", [{"model": "c"}, {"account": "bb"}, {"baseUrl": "http://b"}])
@on_a_loop
async def test_a_wait_closes_only_its_model_account_and_address(options, other):
    shim, usual = Shim(options), {"baseUrl": "http://a/v1"}
    await closed(shim, anthropic(240), **usual)
    await closed(shim, anthropic(240), model="b", **usual)
    same, different = (shim.request(["new"], **each) for each in ({"baseUrl": "http://a/"}, other))
    assert await admitted(same, different) == [False, True]


@on_a_loop
async def test_a_request_that_was_queued_already_is_held_and_no_limit_is_passed():
    shim = Shim({"models": {"p": {"concurrency": 1}}})
    first, *queued = await burst(shim, 3)
    await refuse(shim, first, anthropic(30))
    await shim.pass_time(29)
    assert await admitted(*queued) == [False, False]
    await shim.pass_time(60)
    assert await admitted(*queued) == [True, False]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("shape", [anthropic(240), window(240)], ids=["wait", "window"])
@on_a_loop
async def test_a_person_who_has_topped_up_is_served_and_reopens_it(tmp_path, shape, restarts):
    shim = Shim(ADAPTIVE, Machine(tmp_path / "store"))
    (await closed(shim, shape, prompted=True, **LARGE)).end()
    if restarts:
        shim = Shim(ADAPTIVE, restarted(shim.machine, tmp_path / "store"))
    subagent = shim.request(["root", "child"], prompted=True, **LARGE)
    [prompt] = await burst(shim, 1, "refused", prompted=True, text={"words": 60_010})
    assert await admitted(prompt, subagent) == [True, False]
    answer(shim, prompt)
    assert (await admitted(subagent), notes(shim)) == ([True], {})


@on_a_loop
async def test_prompts_test_a_wait_one_at_a_time_and_seldom():
    shim, tested_at = Shim(ADAPTIVE), []
    await closed(shim, anthropic(240))
    prompts = await burst(shim, 20, prompted=True)
    for second in range(239):
        for prompt in [each for each in prompts if each.done()]:
            prompts.remove(prompt)
            tested_at.append(second)
            await refuse(shim, prompt, anthropic(240 - second))
        await shim.pass_time(1)
    assert tested_at == [0, 4, 12, 28, 60, 120, 180]


@on_a_loop
async def test_small_prompts_pass_while_a_large_one_waits():
    shim = Shim(ADAPTIVE)
    large = await closed(shim, anthropic(45), **LARGE)
    small = await burst(shim, 3, **SMALL)
    assert await admitted(*small) == [True, False, False]
    answer(shim, small[0])
    await shim.pass_time(44)
    assert await admitted(large, *small) == [False, True, True, True]
    await shim.pass_time(1)
    assert large.done()


@on_a_loop
async def test_a_spent_window_is_not_polled_with_small_prompts():
    shim = Shim(ADAPTIVE)
    await closed(shim, window(200), **LARGE)
    assert await admitted(*await burst(shim, 1, **SMALL)) == [False]


@on_a_loop
async def test_waits_that_follow_each_other_are_sat_out_for_little_more_than_max_wait():
    shim, sat_out = Shim(ADAPTIVE), []
    for _ in range(4):
        [request] = await burst(shim, 1)
        await shim.pass_time(100 * bool(sat_out))
        sat_out.append((await refuse(shim, request, anthropic(100))).retry)
    assert sat_out == [True, True, True, False]


@pytest.mark.parametrize("shape", [anthropic(301), window(301)], ids=["wait", "window"])
@on_a_loop
async def test_a_later_reset_is_left_to_opencode_with_its_time_and_the_option(shape):
    shim = Shim(ADAPTIVE)
    verdict = await refuse(shim, *await burst(shim, 1), shape)
    assert (verdict.retry, verdict.retry_later) == (False, False)
    assert re.search(r"resets at \d\d:\d\d:\d\d, in 5m01s.*models.p.maxWait", verdict.note)
    patient = Shim(HOURS, shim.machine)
    assert await admitted(shim.request(["a"]), patient.request(["b"])) == [True, False]


@on_a_loop
async def test_a_reset_comes_through_a_restart_and_a_sleep(tmp_path):
    shim = Shim(HOURS, Machine(tmp_path / "store"))
    await closed(shim, window(5 * 3600))
    shim = Shim(HOURS, restarted(shim.machine, tmp_path / "store"))
    waiting = await burst(shim, 2)
    shim.machine.clock.began += 4 * 3600
    await shim.pass_time(10)
    assert await admitted(*waiting) == [False, False]
    assert "(in 59m" in notes(shim)["requests:p/m"]
    shim.machine.clock.began += 8 * 3600
    await shim.pass_time(5)
    assert await admitted(*waiting) == [True, False]


@pytest.mark.parametrize("name", ["requests:p", "requests:p/m", "closed:p/m"])
@on_a_loop
async def test_to_forget_reopens_it(name):
    shim = Shim(ADAPTIVE)
    retry = await closed(shim, anthropic(200))
    assert list(shim.call("pool.forget", name=name).pools) == ["requests:p/m"]
    assert await admitted(retry) == [True]


@on_a_loop
async def test_a_windows_use_is_shown_and_the_person_is_warned_once_for_each(tmp_path):
    async def use(shim, share):
        reset = str(round(shim.machine.clock.wall()) + 3630)
        told = {"utilization": str(share), "reset": reset, "status": "allowed"}
        headers = {f"anthropic-ratelimit-unified-5h-{name}": value for name, value in told.items()}
        answer(shim, *await burst(shim, 1), headers=headers)
        await settle()
        return len(warnings(shim))

    shim = Shim(ADAPTIVE, Machine(tmp_path / "store"))
    assert [await use(shim, share) for share in (0.5, 0.89, 0.91, 0.95)] == [0, 0, 1, 1]
    assert warnings(shim)[0].startswith("p has used 91% of its 5h window. It resets at ")
    shim = Shim(ADAPTIVE, restarted(shim.machine, tmp_path / "store"))
    assert notes(shim) == {"requests:p": "5h window 95% used, resets in 1h00m"}
    assert await use(shim, 0.96) == 0
    await shim.pass_time(3700)
    assert (notes(shim), await use(shim, 0.9)) == ({}, 1)


def told(limit, remaining, reset, of="requests"):
    said = {"limit": str(limit), "remaining": str(remaining), "reset": reset}
    return {f"x-ratelimit-{name}-{of}": value for name, value in said.items()}


@pytest.mark.parametrize(
    ("given", "at_once"), [({}, [3, 4, 9]), ({"requestsPerMinute": 9}, [8] * 3)]
)
@on_a_loop
async def test_what_headers_say_is_left_is_used_unless_the_user_has_said(given, at_once):
    shim = Shim({"models": {"p": {"concurrency": "adaptive", **given}}})
    answer(shim, *await burst(shim, 1), headers=told(5, 3, "30s"))
    requests = await burst(shim, 12)
    for seconds, expected in zip((0, 16, 15), at_once, strict=True):
        await shim.pass_time(seconds)
        assert sum(await admitted(*requests)) == expected


@on_a_loop
async def test_while_headers_say_that_tokens_are_left_the_provider_judges_the_size():
    shim = Shim(ADAPTIVE)
    answer(shim, *await burst(shim, 1), headers=told(30_000, 20_000, "20s", of="tokens"))
    [large] = await burst(shim, 1, **LARGE)
    [small] = await burst(shim, 1, "small", **SMALL)
    assert await admitted(large, small) == [True, False]
    answer(shim, large, headers=told(30_000, 19_000, "22s", of="tokens"))
    assert await admitted(small) == [True]


@on_a_loop
async def test_a_waiter_that_a_pause_held_goes_when_its_bucket_refills():
    shim = Shim(ADAPTIVE)
    answer(shim, *await burst(shim, 1), headers=told(5, 0, "30s"))
    [request] = await burst(shim, 1)
    shim.machine.scheduler.pause_new_work(bool)
    await shim.pass_time(1)
    shim.machine.scheduler.pause_new_work(None)
    await shim.pass_time(6)
    assert request.done()


@on_a_loop
async def test_a_small_prompt_that_is_refused_too_sits_out_only_its_own_wait():
    shim = Shim(ADAPTIVE)
    large = await closed(shim, anthropic(45), **LARGE)
    await refuse(shim, *await burst(shim, 1, **SMALL), anthropic(5))
    [small] = await burst(shim, 1, **SMALL)
    for seconds, expected in (4.9, [False, False]), (0.2, [False, True]):
        await shim.pass_time(seconds)
        assert await admitted(large, small) == expected


@on_a_loop
async def test_time_in_a_queue_does_not_use_up_max_wait():
    shim = Shim({"models": {"p": {"concurrency": 1}}})
    retry = await closed(shim, anthropic(2))
    holder = shim.request(["other"], model="n")
    await shim.pass_time(400)
    holder.end()
    await retry
    assert (await refuse(shim, retry, window(40))).retry


@on_a_loop
async def test_a_prompt_after_a_failed_turn_is_no_retry():
    shim = Shim(ADAPTIVE)
    await refuse(shim, *await burst(shim, 1, prompted=True, **SMALL), window(400))
    await shim.pass_time(120)
    assert await admitted(*await burst(shim, 1, prompted=True, text={"words": 3005})) == [True]


@on_a_loop
async def test_an_answer_that_streams_on_through_a_restart_does_not_end_a_wait(tmp_path):
    shim = Shim(HOURS, Machine(tmp_path / "store"))
    [streaming] = await burst(shim, 1, "old")
    await closed(shim, window(3600))
    shim = Shim(HOURS, restarted(shim.machine, tmp_path / "store"))
    fact = streaming.fact | {"responding": True}
    await (resent := shim.ask("_host.begin", ticket=0, held=True, fact=fact))
    waiting = await burst(shim, 2)
    await shim.pass_time(10)
    shim.finish(resent)
    assert await admitted(*waiting) == [False, False]


@on_a_loop
async def test_a_tester_that_cannot_be_sent_does_not_hold_the_rest():
    limited = Shim({"models": {"p": {"requestsPerMinute": 1}}})
    await closed(limited, anthropic(5))
    [other] = await burst(Shim(ADAPTIVE, limited.machine), 1)
    await limited.pass_time(11)
    assert other.done()
