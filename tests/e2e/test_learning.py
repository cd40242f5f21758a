"""The bare entry against hosted plans, judged by what the scripted server saw."""

import re
import threading

import pytest

from tests.harness.hosts import V1, V2, provider
from tests.harness.options import BARE
from tests.harness.plans import Plan, subagents
from tests.harness.refusals import FINAL, PER_MINUTE, TOO_MANY, anthropic, gemini
from tests.harness.wait import until

SHAPES = [pytest.param(name, marks=[pytest.mark.main] * (name == "kimi")) for name in TOO_MANY]


@pytest.mark.parametrize("shape", SHAPES)
def test_no_subagent_is_lost_to_a_hidden_cap(line, start, model, sidecar, shape):
    count = 12 if shape == "kimi" else 6
    plan, host = Plan(model, 2, TOO_MANY[shape], seconds=0.6), start(line, BARE)
    prompt, finished = subagents(host, model, count, requests=1)
    plan.judge_together(count, prompt)
    host.turn(prompt)
    assert (finished(), len(plan.served)) == (count, count + 2)
    assert plan.refused
    assert plan.refused_after_the_opening_burst() <= 3
    sidecar.await_empty()


@pytest.mark.main
def test_control_without_the_plugin_they_are(start, model):
    Plan(model, 2, seconds=2)
    host = start(V2, None)
    prompt, finished = subagents(host, model, count=6, requests=1)
    host.turn(prompt)
    assert finished() < 6


def test_the_next_sidecar_knows_the_cap_and_no_key_until_it_is_reset(start, model, sidecar):
    fake, seen = provider(model.url, apiKey="SECRET-KEY"), []

    def look(exchange):
        seen.extend((pool["limit"], pool["used"]) for pool in sidecar.listing()["pools"])
        exchange.answer("done")

    first, second = (start(line, BARE, provider={"fake": fake}) for line in (V2, V1))
    go = threading.Event()
    held = model.script(lambda exchange: go.wait(60) and exchange.answer("done"))
    served = [first.begin(held) for _ in range(2)]
    until(lambda: len(model.exchanges) == 2)
    refused = [first.begin(model.script(TOO_MANY["kimi"].send)) for _ in range(2)]
    until(lambda: "2 at once" in str(sidecar.listing()["pools"]))
    for turn in refused:  # with no waiter, no probe can raise the limit
        first.interrupt(turn.session)
        turn.result(20)
    go.set()
    for turn in served:
        turn.result()
    first.turn(model.script())  # a limit is stored once a later request has passed
    sidecar.cli("stop")
    second.turn(model.script(look))
    assert (2, 1) in seen
    learnt = r"requests:fake/m +2 at once, learnt \d+ s ago from a 403"
    assert re.search(learnt, sidecar.cli("top", env={"COLUMNS": "80"}).stdout)
    files = [file for file in sidecar.home.iterdir() if file.is_file()]
    assert not [file for file in files if b"SECRET" in file.read_bytes()]
    assert "Forgot" in sidecar.cli("forget", "requests:fake/m").stdout
    assert sidecar.listing()["pools"] == []


def test_another_key_is_another_account(line, start, model, sidecar):
    Plan(model, 1, seconds=1)
    host = start(line, BARE)
    host.turn(subagents(host, model, count=3, requests=1)[0])
    Plan(model, seconds=0)
    other = start(line, BARE, provider={"fake": provider(model.url, apiKey="another")})
    assert all_at_once(other, model, 3)


def all_at_once(host, model, count):
    together = threading.Barrier(count, timeout=30)
    child = model.script(lambda exchange: [together.wait(), exchange.answer("done")])
    host.turn(model.script([host.subagent(f"{child} {n}") for n in range(count)]))
    return not together.broken and len(model.of(child)) == count


def test_a_provider_that_never_refuses_gets_sixteen_at_once(line, start, model):
    assert all_at_once(start(line, BARE), model, 16)


@pytest.mark.parametrize("shape", [anthropic(5), gemini(PER_MINUTE, 5.0)], ids=["header", "body"])
def test_no_process_goes_on_during_a_stated_wait(line, start, model, sidecar, shape):
    refused, is_closed = [], threading.Event()

    def refuse_once(exchange):
        if refused:
            return exchange.answer("finished well")
        refused.append(exchange)
        return shape.send(exchange)

    one, other = start(line, BARE), start(line, BARE)
    step = [other.read(other.project / "opencode.json")]
    in_mid_turn = model.script(lambda exchange: is_closed.wait(60) and exchange.answer(step))
    turns = [other.begin(in_mid_turn)]
    until(lambda: model.exchanges)
    turns.append(one.begin(model.script(refuse_once)))
    until(lambda: "closed by a refusal until" in str(sidecar.listing()["pools"]))
    is_closed.set()
    for turn in turns:
        turn.result()
    tester, follower = model.exchanges[2:]
    assert tester.began >= refused[0].ended + 5
    assert follower.began >= tester.ended


def test_a_stated_wait_and_a_doubt_can_be_interrupted(line, start, model, sidecar):
    host, go = start(line, BARE), threading.Event()
    slow = host.begin(model.script(lambda exchange: go.wait(60) and exchange.answer("done")))
    until(lambda: model.exchanges)
    in_doubt = host.begin(model.script(TOO_MANY["kimi"].send))
    until(lambda: len(model.exchanges) >= 2 and len(sidecar.listing()["leases"]) == 1)
    host.interrupt(in_doubt.session)
    in_doubt.result(20)
    go.set()
    slow.result()

    before = len(model.exchanges)
    waiting = host.begin(model.script(anthropic(200).send))
    sidecar.await_counts(waiting=1)
    host.interrupt(waiting.session)
    waiting.result(20)
    sidecar.await_empty()
    assert len(model.exchanges) == before + 1


@pytest.mark.parametrize("name", ["no credit", "kimi plan", "bad key", "cap while alone"])
def test_a_final_refusal_ends_the_turn_with_the_providers_message(
    line, start, model, sidecar, name
):
    shape = FINAL.get(name, TOO_MANY["kimi"])
    model.serve = shape.send
    host = start(line, BARE)
    assert shape.body["error"]["message"] in host.transcript(host.turn(model.script()))
    assert (len(model.exchanges), sidecar.await_counts(0, 0)["pools"]) == (1, [])


def test_v1_sends_on_by_itself_after_its_last_attempt_while_others_succeed(start, model):
    host = start(V1, BARE)
    host.turn(model.script())
    briefly = anthropic(0.05)

    def refuse_seven_times(exchange):
        briefly.send(exchange) if len(model.exchanges) <= 8 else exchange.answer("finished well")

    assert "finished well" in host.transcript(host.turn(model.script(refuse_seven_times)))


@pytest.mark.parametrize("source", ["option", "headers"])
def test_a_quota_is_shared_by_two_processes(start, model, sidecar, source):
    def with_headers(exchange):
        quota = {"limit": 4, "remaining": 4 - len(model.exchanges), "reset": "60s"}
        exchange.reply_headers = {f"x-ratelimit-{k}-requests": v for k, v in quota.items()}
        model.follow_script(exchange)

    options = {"models": {"*": {"requestsPerMinute": 4}}}
    if source == "headers":
        options, model.serve = BARE, with_headers
    hosts = start(V2, options), start(V1, options)
    hosts[0].turn(model.script())
    for host in hosts * 3:
        host.begin(model.script())
    until(lambda: len(model.exchanges) == 4)
    listing = sidecar.await_counts(leases=0, waiting=3)
    assert len(model.exchanges) == 4
    assert listing["waiting"][0]["waitingFor"][0].startswith("requests-per-minute:fake")


def test_a_server_is_asked_for_the_served_id_and_each_model_has_its_context(
    line, start, model, sidecar
):
    sizes = {"org/real": 50_000, "another": 100}
    loaded = [{"id": id, "config": {"context_length": size}} for id, size in sizes.items()]
    model.pages["/api/v1/models"] = {"models": [{"key": "k", "loaded_instances": loaded}]}
    fake, seen = provider(model.url), {}
    fake["models"]["m"]["id"] = "org/real"

    def look(exchange):
        seen.update({pool["name"]: pool["limit"] for pool in sidecar.listing()["pools"]})
        exchange.answer("done")

    start(line, {"models": {"fake": {"tokens": "auto"}}}, provider={"fake": fake}).turn(
        model.script(look)
    )
    assert seen == {"requests:fake": 0, "tokens:fake/org/real": 50_000}
