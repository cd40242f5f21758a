"""`auto` where a provider has no cap at all, against plain opencode, and through a plan's reset.

Each case is given a function that makes a warm project, and returns the seconds that it measured.
"""

import math
import threading
import time
from collections import Counter
from datetime import UTC, datetime
from itertools import product

from tests.harness.hosts import Server, provider
from tests.harness.plans import Plan, subagents
from tests.harness.refusals import TOO_MANY, WINDOW, anthropic
from tests.harness.wait import until

from .lab import lab
from .learning import AUTO, LINES, side_by_side, warm_host


def timed(host, prompt, session=None):
    session, began = session or host.new_session(), time.monotonic()
    host.begin(prompt, session).result()
    took = time.monotonic() - began
    assert "finished well" in host.transcript(session)
    return took


def question(it):
    return it.model.script("finished well")


def begin_and_see(it, host, step, padding=""):
    """Starts a turn, and returns it once the provider has had its request."""
    prompt = it.model.script(step)
    turn = host.begin(prompt + padding)
    until(lambda: it.model.of(prompt))
    it.unfinished.append((host, turn))
    return turn


def hold(it, *, streams):
    def step(exchange):
        if streams:
            exchange.delta({"role": "assistant", "content": "so"})
        it.over.wait(40 if streams else 120)
        exchange.answer("done")

    return step


def one_529(it, project):
    host, refused = project(), []

    def refuse_once(exchange):
        if refused:
            return exchange.answer("finished well")
        refused.append(exchange)
        return TOO_MANY["anthropic-529"].send(exchange)

    begin_and_see(it, host, hold(it, streams=True))
    time.sleep(1.5)
    return timed(host, it.model.script(refuse_once))


def next_run(it, project):
    one_529(it, project)
    wind_up(it)
    it.sidecar.cli("stop")
    return project()


def twelve_subagents_in_the_next_run(it, project):
    host = next_run(it, project)
    Plan(it.model, seconds=2)
    prompt, finished = subagents(host, it.model)
    began = time.monotonic()
    host.begin(prompt).result()
    assert finished() == 12
    return time.monotonic() - began


def a_question_beside_a_hung_request_in_the_next_run(it, project):
    host = next_run(it, project)
    begin_and_see(it, host, hold(it, streams=False))
    return timed(host, question(it))


def steps(it, host, count, headers):
    def serve(exchange):
        exchange.reply_headers = headers()
        time.sleep(1)
        it.model.follow_script(exchange)

    it.model.serve = serve
    read = [[host.read(host.project / name)] for name in ("opencode.json", ".git/HEAD")]
    return timed(host, it.model.script(*(read * count)[: count - 1], "finished well"))


def eight_steps_at_five_a_second(it, project):
    told = {"limit": "5", "remaining": "4", "reset": "1s"}
    return steps(it, project(), 8, lambda: {f"x-ratelimit-{k}-requests": told[k] for k in told})


def twenty_six_steps_in_a_bucket_of_twenty(it, project):
    bucket = {"level": 20, "at": time.time()}

    def headers():
        now = time.time()
        level = min(bucket["level"] + (now - bucket["at"]) / 3, 20) - 1
        assert level >= 0
        bucket.update(level=level, at=now)
        full = datetime.fromtimestamp(math.ceil(now + (20 - level) * 3), UTC)
        told = {"limit": "20", "remaining": str(int(level)), "reset": f"{full:%FT%TZ}"}
        return {f"anthropic-ratelimit-requests-{name}": value for name, value in told.items()}

    return steps(it, project(), 26, headers)


def told_to_wait(it, host, seconds, padding=""):
    turn = begin_and_see(it, host, anthropic(seconds).send, padding)
    time.sleep(1)
    return turn


def asked_again_after_topping_up(it, project, *, restart=False):
    host = project()
    turn = told_to_wait(it, host, 240)
    wind_up(it)
    if restart:
        it.sidecar.cli("stop")
    return timed(host, question(it), turn.session)


def asked_again_after_a_restart(it, project):
    return asked_again_after_topping_up(it, project, restart=True)


def asked_again_at_another_address(it, project):
    other = project(provider={"fake": provider(it.model.url.replace("/v1", "/paid/v1"))})
    told_to_wait(it, project(), 240)
    return timed(other, question(it))


def a_third_model_beside_two_that_are_throttled(it, project):
    fake = provider(it.model.url)
    fake["models"] = dict.fromkeys("abc", fake["models"]["m"])
    *throttled, third = (project(provider={"fake": fake}, model=f"fake/{m}") for m in "abc")
    for host in throttled:
        told_to_wait(it, host, 240)
    return timed(third, question(it))


def a_small_prompt_after_a_large_one(it, project):
    host = project()
    told_to_wait(it, host, 45, padding=" some more words" * 10_000)
    return timed(host, question(it))


def wind_up(it):
    it.over.set()
    for host, turn in it.unfinished:
        host.interrupt(turn.session)
        turn.result()
    it.unfinished, it.over = [], threading.Event()


CASES = (
    one_529,
    twelve_subagents_in_the_next_run,
    a_question_beside_a_hung_request_in_the_next_run,
    eight_steps_at_five_a_second,
    twenty_six_steps_in_a_bucket_of_twenty,
    asked_again_after_topping_up,
    asked_again_after_a_restart,
    asked_again_at_another_address,
    a_third_model_beside_two_that_are_throttled,
    a_small_prompt_after_a_large_one,
)


def no_cap():
    def measure(line):
        with lab() as it:
            server, projects = Server(line, it.sidecar), {}
            it.unfinished, it.over = [], threading.Event()

            def run(case, options):
                def project(**config):
                    key = repr((options, config))
                    if key not in projects:
                        projects[key] = warm_host(it, options, line, server, **config)
                    return projects[key]

                it.model.serve = it.model.follow_script
                took = case(it, project)
                wind_up(it)
                it.sidecar.cli("forget")
                return took

            for case in CASES:
                ours, plain = run(case, AUTO), run(case, None)
                name, goal = case.__name__.replace("_", " "), 1.25 * plain + 5
                yield f"{line.line}, {name}: {ours:.1f} s against {plain:.1f} s (goal: {goal:.1f})"

    yield from side_by_side(measure, product(LINES))


def plan_reset():
    """The long wait is past both hosts' timeouts, and its sidecar is stopped halfway."""

    def measure(line, seconds, shape):
        options = AUTO | ({"models": {"fake": {"maxWait": "6h"}}} if seconds > 300 else {})
        with lab() as it:
            host, served, refused, reset = warm_host(it, options, line), [], [], []

            def serve(exchange):
                if len(served) >= 7 and not reset:  # the parent's request, and six of sixteen
                    reset.append(time.time() + seconds)
                if reset and time.time() < reset[0]:
                    refused.append(exchange)
                    return WINDOW[shape](reset[0], time.time()).send(exchange)
                served.append(exchange)
                time.sleep(1)
                return it.model.follow_script(exchange)

            it.model.serve = serve
            prompt, finished = subagents(host, it.model, count=4, requests=4)
            turn = host.begin(prompt)
            if seconds > 300:
                time.sleep(seconds / 2)
                it.sidecar.cli("stop")
            turn.result()
            late = time.time() - reset[0]
            twice = sum(n > 1 for n in Counter((e.script, e.step) for e in served).values())
        yield (
            f"{line.line}, {shape}, a reset in {seconds} s: {finished()} of 4 finish {late:.1f} s"
            f" after it (goal: 20), with {len(refused)} refusals (8) and {twice} steps done twice"
        )

    cases = [(line, *case) for line in LINES for case in ((40, "anthropic"), (330, "codex"))]
    yield from side_by_side(measure, cases)
