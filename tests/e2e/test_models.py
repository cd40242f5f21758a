"""The `models` option, judged by what the scripted server saw."""

import json
import random
import struct
import threading
import time
import zlib
from collections import Counter

import pytest

from tests.harness.binaries import OLD_V1
from tests.harness.hosts import V1, V2, free_port, plugin, provider
from tests.harness.kv_cache import OVERFLOW, count_tokens, six_growing_subagents
from tests.harness.over_websocket import over_websocket
from tests.harness.wait import until

ONE = {"models": {"fake": {"concurrency": 1}}, "lease": {"ttlMs": 600_000}}


def needs_mid_stream_retries(line):
    if line is V1 and OLD_V1:
        pytest.skip("opencode 1.17 does not retry an error that comes mid-stream")


def held_open(model):
    """Responses begin, and end only when the event that this returns is set."""
    go = threading.Event()

    def serve(exchange):
        exchange.delta({"role": "assistant", "content": ""})
        go.wait(60)
        model.follow_script(exchange)

    model.serve = serve
    return go


def one_at_a_time(model):
    """Answers 429 to a second request at once. Returns the list of those refused."""
    refused = []

    def serve(exchange):
        if any(
            other.ended > exchange.began
            for other in model.exchanges[: model.exchanges.index(exchange)]
            if other not in refused
        ):
            refused.append(exchange)
            return exchange.refuse(429, {"message": "one at a time"})
        time.sleep(0.15)
        return model.follow_script(exchange)

    model.serve = serve
    return refused


@pytest.mark.main
def test_a_plan_of_one_request_sees_no_429_from_v1_and_v2_with_subagents(start, model, sidecar):
    refused = one_at_a_time(model)
    hosts = start(V2, ONE), start(V1, ONE)
    turns = []
    for host in hosts:
        children = [host.subagent(model.script([host.shell("true")])) for _ in range(3)]
        turns.append(host.begin(model.script(children), host.new_session(title=None)))
    for turn in turns:
        turn.result()
    until(lambda: sum(exchange.is_title for exchange in model.exchanges) == 2)
    sidecar.await_empty()
    assert (len(model.exchanges), refused) == (18, [])
    assert not [name for e in model.exchanges for name in e.headers if "permits" in name.lower()]


@pytest.mark.main
def test_control_without_the_plugin_it_does(start, model):
    refused = one_at_a_time(model)
    start(V2, None).begin(model.script([V2.subagent(model.script()) for _ in range(3)]))
    assert until(lambda: refused)


def test_growing_subagents_all_finish_in_a_shared_cache(line, start, model, sidecar):
    needs_mid_stream_retries(line)
    host = start(line, {"models": {"fake": {"tokens": 24_000}}})
    prompt, children, _ = six_growing_subagents(host, model, seconds=0.4)
    host.turn(prompt)
    assert ["done" in result for result in model.results(prompt)] == [True] * 6
    assert model.peak() > 1
    # No retry loop: whatever an overflow killed went through at its second attempt.
    for child in children:
        assert max(Counter(exchange.step for exchange in model.of(child)).values()) <= 2
    sidecar.await_empty()


@pytest.mark.parametrize("form", ["status", "data frame", "error event"])
def test_work_that_overflowed_is_retried_alone(line, start, model, sidecar, form):
    if form != "status":
        needs_mid_stream_retries(line)
    go = threading.Event()

    def overflow_once(exchange):
        if len(model.of(victim)) > 1:
            return exchange.answer("recovered")
        if form == "status":
            return exchange.refuse(500, OVERFLOW)
        exchange.delta({"role": "assistant", "content": "so far"})
        return exchange.send({"error": OVERFLOW}, "error" if form == "error event" else None)

    host = start(line, {"models": {"fake": {"tokens": 100_000}}})
    bystander = model.script(lambda exchange: go.wait(60) and exchange.answer("done"))
    victim = model.script(overflow_once, overflow_once)
    host.begin(bystander)
    until(lambda: model.of(bystander))
    turn = host.begin(victim)
    sidecar.await_counts(leases=1, waiting=1)
    go.set()
    turn.result()
    assert model.of(victim)[1].began > model.of(bystander)[0].ended
    assert "recovered" in host.transcript(turn.session)
    sidecar.await_empty()


@pytest.mark.main
def test_an_interrupt_frees_a_streaming_request_and_a_waiting_one(line, start, model, sidecar):
    go, host = held_open(model), start(line, ONE)
    streaming = host.begin(model.script())
    until(lambda: model.exchanges)
    waiting = host.begin(model.script())
    sidecar.await_counts(leases=1, waiting=1)
    host.interrupt(waiting.session)
    sidecar.await_counts(leases=1, waiting=0)
    host.interrupt(streaming.session)
    sidecar.await_empty()
    go.set()
    assert len(model.exchanges) == 1


@pytest.mark.parametrize("timeout", [300, 500], ids=["plain", "reads like a status"])
def test_a_request_that_times_out_in_the_queue_ends_its_turn_but_not_the_next(
    line, start, model, sidecar, timeout
):
    go, host = held_open(model), start(line, ONE | {"queue": {"timeoutMs": timeout}})
    holder = host.begin(model.script())
    until(lambda: model.exchanges)
    late = host.begin(model.script())
    late.result(50)  # v1's retries would take longer
    message = f"timed out after {timeout}ms waiting for pool requests:fake"
    assert message in host.transcript(late.session)
    go.set()
    holder.result()
    assert len(model.exchanges) == 1
    assert "finished well" in host.transcript(
        host.turn(model.script("finished well"), late.session)
    )
    sidecar.await_empty()


def test_refused_connections_hold_nothing(line, start, model, sidecar):
    providers = {
        "fake": provider(model.url),
        "down": provider(f"http://127.0.0.1:{free_port()}/v1"),
    }
    host = start(line, {"models": {"down": {"concurrency": 1}}}, provider=providers, model="down/m")
    # Its title is refused too, for which v2 has no hook.
    turn = host.begin(model.script(), host.new_session(title=None))
    until(lambda: sidecar.listing() and sidecar.connect().call("lease.stats")["grants"] >= 3)
    host.interrupt(turn.session)
    sidecar.await_empty()


def test_a_title_that_is_dropped_does_not_hold_up_the_turn(line, start, model, sidecar):
    model.serve = lambda exchange: exchange.is_title or model.follow_script(exchange)
    host = start(line, ONE)
    prompt = model.script([line.shell("true")])
    host.turn(prompt, host.new_session(title=None))
    assert len(model.of(prompt)) == 2
    assert any(exchange.is_title for exchange in model.exchanges)


def test_a_title_that_is_slow_to_answer_keeps_its_permit(start, model, sidecar):
    loaded = threading.Event()

    def serve(exchange):
        if exchange.is_title:
            loaded.wait(60)
        model.follow_script(exchange)

    def waited_past_the_silence_timer():
        return any(waiter["ageMs"] > 6000 for waiter in sidecar.listing()["waiting"])

    model.serve = serve
    host = start(V2, ONE)
    turn = host.begin(model.script([V2.shell("true")]), host.new_session(title=None))
    until(lambda: model.exchanges)
    until(lambda: model.peak() > 1 or waited_past_the_silence_timer())
    loaded.set()
    turn.result()
    assert (len(model.exchanges), model.peak()) == (3, 1)
    sidecar.await_empty()


def test_generated_text_frees_its_permit_when_its_connection_is_refused(start, sidecar):
    down = provider(f"http://127.0.0.1:{free_port()}/v1")
    host = start(V2, ONE, env={}, provider={"fake": down})
    host.generate(host.new_session(), "hello")
    until(lambda: sidecar.listing() and sidecar.connect().call("lease.stats")["grants"])
    sidecar.await_empty()  # well within the 60 s of its silence timer


def test_generated_text_that_is_dropped_waits_in_line_for_its_retry(start, model, sidecar):
    go = threading.Event()

    def drop_once(exchange):
        if len(model.of(dropped)) > 1:
            return exchange.answer("done")
        until(lambda: model.of(slow))
        sidecar.await_counts(waiting=1)
        exchange.ended = time.time()
        return None

    slow = model.script(lambda exchange: go.wait(60) and exchange.answer("done"))
    dropped = model.script(drop_once)
    # A server of its own, since an earlier test's title can outlive that test and be counted here.
    host = start(V2, {"models": {"fake": {"concurrency": 2}}}, env={})
    session = host.new_session()
    texts = [host.generate(session, dropped)]
    until(lambda: model.of(dropped))
    texts += [host.generate(session, slow) for _ in range(2)]
    until(lambda: len(model.of(slow)) == 2, 20, what=lambda: (texts, sidecar.listing()))
    sidecar.await_counts(leases=2, waiting=1, timeout=20)
    go.set()
    for text in texts:
        text.result()
    assert (len(model.exchanges), model.peak()) == (4, 2)
    sidecar.await_empty()


def test_compaction_takes_a_permit(line, start, model, sidecar):
    host = start(line, ONE)
    session = host.turn(model.script([line.shell("true")]))
    go = held_open(model)
    host.begin(model.script())
    sidecar.await_counts(leases=1)
    host.compact(session)
    compaction = "compaction request to m"
    until(
        lambda: compaction in [w["label"] for w in sidecar.listing()["waiting"]],
        what=sidecar.listing,
    )
    go.set()
    sidecar.await_empty()


def test_each_retry_of_a_compaction_takes_a_permit(start, model, sidecar):
    host, counted = start(V2, ONE), []
    session = host.turn(model.script([V2.shell("true")]))

    def fail_once(exchange):
        counted.append(len(sidecar.listing()["leases"]))
        exchange.refuse(500, OVERFLOW) if len(counted) == 1 else exchange.answer("summary")

    model.serve = fail_once
    host.compact(session)
    until(lambda: len(counted) > 1)
    assert set(counted) == {1}
    sidecar.await_empty()


def test_a_compaction_that_another_plugin_answers_holds_nothing(start, model, sidecar, tmp_path):
    source = """async setup(ctx) {
        await ctx.session.hook("compaction", (draft) => { draft.result = { summary: "SUPPLIED" } })
    }"""
    host = start(V2, ONE, **plugin(tmp_path, V2, source))
    session = host.turn(model.script([V2.shell("true")]))
    host.compact(session).result()
    host.turn(model.script(), session)
    assert "SUPPLIED" in model.exchanges[-1].raw
    sidecar.await_empty()


def test_requests_over_a_websocket_are_limited_and_aligned(start, model, sidecar):
    model.serve = lambda exchange: time.sleep(0.2) or model.follow_script(exchange)
    children = [model.script() for _ in range(3)]
    prompt = model.script([V2.subagent(child, "explore") for child in children])
    with over_websocket(model) as url:
        fake = provider(url, "@ai-sdk/openai", transport="websocket")
        start(V2, ONE | {"precache": {}}, provider={"fake": fake}).turn(prompt)
    assert (len(model.exchanges), model.peak()) == (5, 1)
    assert {json.dumps(model.of(each)[0].body["tools"]) for each in children} == {
        json.dumps(model.of(prompt)[0].body["tools"])
    }
    sidecar.await_empty()


def test_queue_time_trips_no_timeout_and_other_providers_are_untouched(line, start, model, sidecar):
    slow = provider(model.url, timeout=1500, headerTimeout=1500)
    providers = {"fake": slow, "free": provider(model.url)}
    go, second = threading.Event(), model.script()
    first = model.script(lambda exchange: go.wait(60) and exchange.answer("done"))
    start(line, ONE).begin(first)
    until(lambda: model.of(first))
    turn = start(line, ONE, provider=providers).begin(second)
    start(line, ONE, provider=providers, model="free/m").turn(model.script())
    until(lambda: sidecar.await_counts(waiting=1)["waiting"][0]["ageMs"] > 2000)
    go.set()
    turn.result()
    assert len(model.of(second)) == 1
    assert sidecar.connect().call("lease.stats")["grants"] == 2


def test_v1_keeps_an_auth_plugins_fetch(start, model, sidecar, tmp_path):
    (tmp_path / "package.json").write_text('{"type": "module", "exports": "./index.js"}')
    (tmp_path / "index.js").write_text("""
        const signed = (url, init) => {
            const headers = new Headers(init.headers)
            headers.set("authorization", "Bearer from-oauth")
            return fetch(url, { ...init, headers })
        }
        const auth = { provider: "fake", methods: [], loader: async () => ({ fetch: signed }) }
        export default { id: "oauth", server: async () => ({ auth }) }""")
    token = {"type": "oauth", "access": "a", "refresh": "r", "expires": 2**50}
    env = {"OPENCODE_AUTH_CONTENT": json.dumps({"fake": token})}
    go, host = held_open(model), start(V1, ONE, env=env, plugin=[str(tmp_path)])
    turns = [host.begin(model.script()) for _ in range(2)]
    until(lambda: model.exchanges, 60)
    sidecar.await_counts(leases=1, waiting=1)
    go.set()
    for turn in turns:
        turn.result()
    assert [e.headers["Authorization"] for e in model.exchanges] == ["Bearer from-oauth"] * 2
    assert model.peak() == 1


def test_auto_follows_a_reload_and_says_when_it_cannot_tell(line, start, model, sidecar):
    host = start(line, {"models": {"fake": {"concurrency": "auto", "tokens": "auto"}}})
    seen = {}

    def look(exchange):
        seen.clear()
        seen.update({pool["name"]: pool["limit"] for pool in sidecar.listing()["pools"]})
        exchange.answer("done")

    def limits_become(wanted):
        until(lambda: host.turn(model.script(look)) and seen == wanted, what=lambda: seen)

    limits_become({"requests:fake": 1})
    assert "cannot tell" in sidecar.connect().call("lease.stats")["warnings"][0]
    for tokens, slots in ((32_768, 4), (65_536, 2)):
        loaded = {"id": "m", "config": {"context_length": tokens, "parallel": slots}}
        model.pages["/api/v1/models"] = {"models": [{"key": "m", "loaded_instances": [loaded]}]}
        limits_become({"requests:fake": slots, "tokens:fake": tokens})


def test_weights_follow_the_prompt_and_an_image_is_not_its_base64(line, start, model, sidecar):
    seeing = provider(model.url)
    seeing["models"]["m"]["modalities"] = {"input": ["text", "image"], "output": ["text"]}
    options = {"models": {"fake": {"tokens": 10**6, "outputReserve": 0}}}
    host = start(line, options, provider={"fake": seeing})
    (host.project / "noise.png").write_bytes(noisy_png())
    weights = []

    def serve(exchange):
        weights.append(next(p["used"] for p in sidecar.listing()["pools"] if "tokens" in p["name"]))
        exchange.usage["prompt_tokens"] = count_tokens(exchange.body)
        model.follow_script(exchange)

    model.serve = serve
    steps = [line.shell("seq 100000 100500")], [line.read(host.project / "noise.png")]
    host.turn(model.script(*steps))
    first, second, _ = (exchange.usage["prompt_tokens"] for exchange in model.exchanges)
    assert weights[0] == pytest.approx(first, rel=0.25)
    assert second <= weights[1] <= second * 1.25
    assert len(model.exchanges[2].raw) > 100_000
    assert weights[2] - second < 3000


def noisy_png(side=200):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    rows = b"".join(b"\0" + random.Random(row).randbytes(3 * side) for row in range(side))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
