"""Local servers under `auto`, in the simulation: against no limiter, and the right number."""

import asyncio
import random
import re
from itertools import pairwise

import pytest

from opencode_permits._errors import ServerBusyError
from opencode_permits._history.report_text import report_text
from opencode_permits._models.local import servers
from opencode_permits._models.local.loaded import Kind
from tests.harness.simulation import Machine, admitted, on_a_loop, seeds, settle
from tests.history.test_recording import told

from .simulated_server import AUTO, NO_LIMITER, Agents, Server

OLLAMA = {"kind": Kind.OLLAMA, "counts": False}
UNKNOWN = {"kind": Kind.UNKNOWN, "counts": False}
slow = pytest.mark.slow


@pytest.fixture
def agents(monkeypatch):
    def agents(options=AUTO, seed=0, header_timeout=300, **server):
        return Agents(monkeypatch, Server(**server), options, seed, header_timeout)

    return agents


@pytest.mark.parametrize("seed", seeds(quick=1, slow=3))
@pytest.mark.parametrize(
    "server", [{}, {"slots": 2}, {"slots": 2, "shared": 1500}, OLLAMA], ids=str
)
@on_a_loop
async def test_conversations_are_read_about_once_the_first_time(agents, server, seed):
    ours = agents(seed=seed, **server)
    took = await ours.run(*ours.subagents(5))
    assert ours.server.read / ours.once <= 1.5
    assert ours.server.peak == ours.server.slots

    right = agents(NO_LIMITER, seed, **server)
    slots = asyncio.Semaphore(right.server.slots)

    async def in_turn(conversation):
        async with slots:
            await conversation

    assert took <= 1.3 * await right.run(*map(in_turn, right.subagents(5)))


@on_a_loop
async def test_control_with_no_limiter_each_request_is_read_whole(agents):
    plain = agents(NO_LIMITER)
    await plain.run(*plain.subagents(5))
    assert plain.server.read / plain.once > 6


@on_a_loop
async def test_root_sessions_that_a_script_starts_take_turns_too(agents):
    ours = agents()
    await ours.run(*(ours.talk([f"root {n}"]) for n in range(5)))
    assert ours.server.read / ours.once <= 1.5


@slow
@on_a_loop
async def test_a_cache_that_holds_some_is_found_and_found_again_when_it_grows(agents):
    ours = agents(parked=2)
    await ours.run(*ours.subagents(8, tool=0.8))
    assert ours.server.read / ours.once < 3
    before, ours.server.parked = ours.notes(), 99
    await ours.run(*ours.subagents(8, requests=40, tool=0.8))
    assert ours.notes()["requests:p/m"].split("keeps")[1] > before["requests:p/m"].split("keeps")[1]


@pytest.mark.parametrize(
    ("server", "tool"),
    [
        ({"parked": 99}, 0.2),
        pytest.param({"parked": 99}, 3, marks=slow),
        pytest.param({"parked": 99, "slots": 2}, 1, marks=slow),
        pytest.param({"parked": 99, **OLLAMA}, 1, marks=slow),
        pytest.param({}, 20, marks=slow),
        ({"kind": Kind.UNKNOWN, "slots": 99, "caches": False, "decode": 3}, 0.2),
        pytest.param({"parked": 99, "slots": 8, "decode": 20, **OLLAMA}, 1, marks=slow),
    ],
    ids=["ample", "long calls", "two slots", "Ollama", "no call is short", "vLLM", "a wide Ollama"],
)
@on_a_loop
async def test_where_waiting_would_not_help_nothing_is_slower(agents, server, tool):
    async def seconds(options):
        them = agents(options, **server)
        return await them.run(*them.subagents(5, tool=tool))

    assert await seconds(AUTO) <= 1.1 * await seconds(NO_LIMITER)


@pytest.mark.parametrize("tool", [0.07, 1], ids=["at the end", "in the first test"])
@on_a_loop
async def test_with_room_for_all_the_server_is_not_left_idle(agents, tool):
    async def seconds(options):
        them = agents(options, parked=99, decode=0.03, speed=10_000)
        return await them.run(*them.subagents(5, tool=tool))

    assert await seconds(AUTO) <= 1.02 * await seconds(NO_LIMITER)


@pytest.mark.parametrize("seed", seeds(quick=1, slow=4))
@pytest.mark.parametrize("streams", [True, False])
@on_a_loop
async def test_a_proxy_to_a_hosted_provider_loses_a_fraction_of_a_second(agents, streams, seed):
    draw = random.Random(seed).lognormvariate
    ours = agents(seed=seed, **UNKNOWN, slots=99, streams=streams, latency=lambda: draw(0, 1))
    await ours.run(*ours.subagents(12, requests=4))
    assert 0 < max(map(sum, ours.waits.values())) < 0.35
    assert ours.notes() == {}


@pytest.mark.parametrize(
    ("server", "limit"), [({"parked": 99}, 2), ({"parked": 99, "decode": 4}, 1), ({}, 1)], ids=str
)
@on_a_loop
async def test_one_request_queues_at_a_server_only_if_all_are_brief_and_warm(agents, server, limit):
    ours = agents(**server)
    await ours.run(*ours.subagents(2, requests=3))
    await ours.shim.request(["root", "next"])
    assert ours.shim.machine.scheduler.rooms["requests:p"].limit == limit


@on_a_loop
async def test_a_long_tool_call_does_not_leave_the_server_idle(agents):
    ours = agents()
    await ours.run(ours.talk(["root", "slow"], requests=2, tool=60), *ours.subagents(3, after=0.2))
    *others, _ = ours.server.served
    assert max(later - earlier for (earlier, _), (later, _) in pairwise(others)) < 3


@on_a_loop
async def test_a_parent_gives_its_place_to_its_children(agents):
    ours = agents()
    await ours.run(*ours.subagents(2, requests=3))  # so that it is known to keep only one
    await ours.run(ours.talk(["top"], requests=2, tool=9), ours.talk(["top", "child"], after=1.5))
    assert ours.waits["child"][0] == 0


@pytest.mark.parametrize(
    "server", [{}, {"parked": 99}, OLLAMA | {"fits": 1, "load": 1}], ids=["one", "ample", "swaps"]
)
@on_a_loop
async def test_a_question_waits_for_two_requests_at_most(agents, server):
    ours = agents(**server)
    busy = [ours.talk([f"root {n}"], requests=12, after=n / 2) for n in range(4)]
    began = ours.clock.now()
    await ours.run(*busy, ours.talk(["person"], requests=1, after=9, model="other"))
    served = [who for when, who in ours.server.served if when >= began + 9]
    assert served.index("person") < 2


@slow
@pytest.mark.parametrize(("model", "bound"), [("m", 35), ("other", 70)])
@on_a_loop
async def test_nobody_starves_behind_a_conversation_that_goes_on(agents, model, bound):
    ours = agents(**OLLAMA, fits=1, load=1)
    await ours.run(*ours.subagents(2, ["m", "other"], requests=2), ours.talk(["root", "third"]))
    endless = ours.talk(["root", "endless"], requests=200)
    await ours.run(endless, ours.talk(["root", "late"], after=5, model=model))
    assert 20 < ours.waits["late"][0] < bound


@pytest.mark.parametrize("seed", seeds(quick=1, slow=2))
@on_a_loop
async def test_models_that_do_not_fit_together_are_served_in_turn(agents, seed):
    async def swaps(options):
        them = agents(options, seed, **OLLAMA, fits=1, load=1)
        await them.run(*them.subagents(6, ["m", "other"], requests=4))
        return them.server.swaps, them.notes()

    count, notes = await swaps(AUTO)
    assert count <= 2 < 6 < (await swaps(NO_LIMITER))[0]
    assert "1 swap" in notes["requests:p/other"]


@on_a_loop
async def test_a_model_is_not_swapped_for_a_tool_call_that_is_shorter_than_two_loads(agents):
    ours = agents(**OLLAMA, fits=1, load=5, loaded=[])
    late = ours.talk(["root", "late"], requests=2, tool=4, model="other", after=1)
    await ours.run(ours.talk(["root", "early"], requests=4, tool=4), late)
    assert ours.server.swaps <= 2


@on_a_loop
async def test_the_report_has_the_share_from_cache_and_the_swaps(monkeypatch, tmp_path):
    machine = Machine(tmp_path / "store")
    ours = Agents(monkeypatch, Server(Kind.OLLAMA, fits=1, load=1), machine=machine)
    await ours.run(ours.talk(["a"], requests=1), ours.talk(["b"], requests=4, model="o", after=2))
    text = report_text(told(machine, tmp_path / "store"))
    assert re.search(r"p/o +20,240 +75% +1\n", text)


@on_a_loop
async def test_models_that_fit_together_run_together(agents):
    ours = agents(**OLLAMA, load=1)
    await ours.run(*ours.subagents(2, ["m", "other"]))
    assert max(map(sum, ours.waits.values())) < 2.5
    assert ours.server.peak == 2


@on_a_loop
async def test_a_model_that_is_refused_for_want_of_room_waits_for_the_other(agents):
    ours = agents(**UNKNOWN, slots=8, fits=1, refuses=True)
    await ours.run(*ours.subagents(6, ["m", "other"], requests=4))
    assert 1 <= ours.server.refusals <= 3


@pytest.mark.parametrize(("server", "most"), [(OLLAMA, 1), (UNKNOWN, 8)], ids=["Ollama", "unknown"])
@on_a_loop
async def test_the_queue_is_kept_where_no_timeout_runs(agents, server, most):
    async def timeouts(options):
        them = agents(options, header_timeout=2.5, **server)
        await them.run(*them.subagents(8, requests=3))
        return them.timeouts

    assert await timeouts(AUTO) <= most < 20 < await timeouts(NO_LIMITER)


@pytest.mark.parametrize("streams", [True, False])
@on_a_loop
async def test_an_ollama_that_takes_several_at_once_is_given_them(agents, streams):
    ours = agents(**OLLAMA, slots=4, streams=streams, latency=lambda: 1)
    await ours.run(*ours.subagents(8))
    # Answers that come all at once show that they overlapped only if they end close together.
    assert ours.server.peak >= (4 if streams else 3)


@on_a_loop
async def test_mlx_never_has_two_streams_even_of_two_models(agents):
    ours = agents(kind=Kind.MLX, slots=32, parked=10)
    await ours.run(*ours.subagents(4, ["m", "other"], requests=2))
    assert ours.server.peak == 1


@pytest.mark.parametrize("how", ["option", "limit"])
@on_a_loop
async def test_a_number_that_the_user_set_wins(agents, how):
    options = {"models": AUTO["models"] | {"p/m": {"concurrency": 3}}}
    ours = agents(options if how == "option" else AUTO, **OLLAMA, slots=9)
    if how == "limit":
        ours.shim.machine.scheduler.override({"requests:p": 3})
    await ours.run(*ours.subagents(5, requests=1))
    assert ours.server.peak == 3


@on_a_loop
async def test_a_waiter_says_why_can_be_started_by_hand_and_leaves_nothing_behind(agents):
    ours = agents(**OLLAMA)
    first, allowed, withdrawn = (ours.shim.request(["root", name]) for name in "abc")
    await settle()
    scheduler = ours.shim.machine.scheduler
    rows = ours.shim.call("lease.list").waiting
    assert [row.reason for row in rows] == ["its turn at p/m, which takes 1 request at once"] * 2
    scheduler.allow(ours.shim.connection.client.works[allowed.id])
    await allowed
    for work in first, withdrawn, allowed:
        work.end()
    await ours.run(ours.talk(["root", "next"], requests=1))
    assert ours.waits["next"] == [0]
    assert (list(scheduler.stages), dict(scheduler.rooms)) == ([], {})


@pytest.mark.parametrize(("tokens", "warnings"), [(3800, 0), (40_000, 1)])
@on_a_loop
async def test_a_cut_prompt_is_told_once_with_both_sizes(agents, tokens, warnings):
    ours = agents(**OLLAMA, context=4096, loaded=[], speed=10**5)
    await ours.run(*ours.subagents(2, requests=2, tokens=tokens))
    told = ours.shim.call("lease.stats").warnings
    assert len(told) == warnings
    for text in told:
        assert all(part in text for part in ("40,000", "4,096", "OLLAMA_CONTEXT_LENGTH=65536"))


async def begun(agents, name, **fact):
    request = agents.shim.request(["root", name], **fact)
    await settle()
    if request.done():
        agents.shim.update(request, responding=True)
    return request


@on_a_loop
async def test_an_interrupt_is_no_evidence_of_a_queue(agents):
    ours = agents(**UNKNOWN, slots=99)
    requests = [await begun(ours, "first"), *(ours.shim.request(["root", n]) for n in "abcde")]
    await ours.clock.advance(3)
    for request in requests:
        request.end()
    assert ours.notes() == {}


@on_a_loop
async def test_a_proxy_whose_answers_once_looked_like_a_queue_loses_one_answers_time(agents):
    async def seconds(options):
        times = iter([2, 2.5, 6, 9, 12, 15])
        them = agents(options, **UNKNOWN, slots=99, decode=0.1, latency=lambda: next(times, 20))
        talks = (them.talk(["root", f"{n}"], 5, tool=15, after=n * 0.15) for n in range(6))
        return await them.run(*talks)

    assert await seconds(AUTO) <= await seconds(NO_LIMITER) + 20


@on_a_loop
async def test_a_question_does_not_wait_in_our_line_behind_a_hung_answer(agents):
    ours = agents(**OLLAMA)
    await ours.shim.request(["root", "hung"])
    assert await admitted(ours.shim.request(["person"], prompted=True)) == [True]


@on_a_loop
async def test_two_models_that_wait_for_a_third_do_not_then_wait_for_each_other(agents):
    ours = agents(kind=Kind.MLX)
    first, *waiting = [await begun(ours, name, model=name) for name in "abc"]
    await ours.clock.advance(70)
    first.end()
    await ours.clock.advance(1)
    assert await admitted(*waiting) == [True, False]


@on_a_loop
async def test_questions_that_never_stop_starve_nobody(agents):
    ours = agents(**OLLAMA, decode=3)

    async def script(name):
        for n in range(12):
            await ours.talk([f"{name} {n}"], requests=1, after=0.5)

    await ours.run(*map(script, "abc"), ours.talk(["root", "child"], requests=1, after=20))
    assert ours.waits["child"][0] < 20


@on_a_loop
async def test_a_paused_request_takes_no_slot_from_work_that_may_go_on(agents):
    ours = agents(**OLLAMA)
    ours.shim.machine.scheduler.pause_new_work(lambda work: work.about.session == "paused")
    assert await admitted(await begun(ours, "paused"), await begun(ours, "free")) == [False, True]


@pytest.mark.parametrize("options", [NO_LIMITER, {"models": {"p": {"concurrency": 4}}}])
@on_a_loop
async def test_an_edit_of_the_options_reaches_those_that_wait(agents, options):
    ours = agents(kind=Kind.MLX)
    _, waiter = await begun(ours, "a"), await begun(ours, "b")
    ours.shim.configure(options)
    await ours.clock.advance(0)
    assert waiter.done()


@on_a_loop
async def test_mlx_keeps_to_one_stream_through_a_restart_and_a_probe_that_times_out(
    agents, monkeypatch
):
    def busy(*_, **__):
        raise ServerBusyError("timed out")

    ours = agents(kind=Kind.MLX)
    fact = {"lineage": ["a"], "kind": "request", "purpose": "p", "provider": "p", "model": "m"}
    await ours.shim.ask("_host.begin", ticket=0, held=True, fact=fact)
    await ours.clock.advance(61)
    monkeypatch.setattr(servers, "discover", busy)
    waiter = await begun(ours, "b")
    await ours.clock.advance(5)
    assert not waiter.done()


@on_a_loop
async def test_an_image_that_cannot_be_loaded_does_not_make_models_take_turns(agents):
    ours = agents(**UNKNOWN, slots=99)
    _, failed = await begun(ours, "a"), await begun(ours, "b", model="other")
    ours.shim.finish(failed, status=400, error="cannot load image from URL")
    assert await admitted(await begun(ours, "c", model="other")) == [True]


def end(agents, request, *, calls_tools=True):
    usage = {"prompt_tokens": 5000, "cached_tokens": 0}
    agents.shim.finish(request, usage=usage, callsTools=calls_tools)


@on_a_loop
async def test_nobody_is_pushed_out_by_mistake_when_requests_end_together(agents):
    """The server may have seen them end in the other order."""
    ours = agents(slots=2)
    a, b, c = [await begun(ours, name) for name in "abc"]
    end(ours, b), end(ours, a)
    await settle()
    ours.shim.update(c, responding=True)
    a, b = await begun(ours, "a"), await begun(ours, "b")
    end(ours, c, calls_tools=False)
    assert await admitted(a, b) == [True, False]
    end(ours, a)
    await ours.clock.advance(0.2)
    assert await admitted(b) == [False]
    await begun(ours, "a")
    assert await admitted(b) == [True]
