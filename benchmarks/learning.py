"""`{"auto": true}` against scripted plans and a real llama-server, on both hosts.

The scripted provider mostly sleeps, so several cases run side by side, each in a home of its own.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import product

from tests.harness.hosts import V1, V2, Server, free_port, provider
from tests.harness.llama import LlamaServer
from tests.harness.plans import Plan, subagents
from tests.harness.refusals import FINAL, TOO_MANY, Shape, error
from tests.harness.wait import until

from .lab import lab

AUTO = {"auto": True}
LINES = V2, V1


def side_by_side(measure, cases, most=8):
    with ThreadPoolExecutor(most) as threads:
        for lines in threads.map(lambda case: list(measure(*case)), cases):
            yield from lines


def warm_host(it, options, line, server=None, **config):
    """A host's first turn loads much, which would be counted against whichever case came first."""
    it.model.serve = it.model.follow_script
    host = it.host(options, line, server, **config).start()
    host.turn(subagents(host, it.model, count=1, requests=2)[0])
    return host


def twelve_subagents(it, host, cap, shape, seconds):
    plan = Plan(it.model, cap, TOO_MANY[shape], seconds)
    prompt, finished = subagents(host, it.model)
    began = time.monotonic()
    host.begin(prompt).result()
    return plan, finished(), time.monotonic() - began


def hidden_caps():
    """Each shape of refusal is tried at one of the caps, on both hosts."""

    def measure(line, cap, shapes, seconds, all_warm):
        with lab() as it:
            fixed = warm_host(it, {"models": {"fake": {"concurrency": cap}}}, line)
            auto = warm_host(it, AUTO, line, fixed.server)
            # A host that starts, or bursts, would spread out the bursts of those beside it.
            time.sleep(3 * all_warm.wait())
            results = []
            for shape in shapes:
                it.sidecar.cli("forget", "requests:fake")
                first = twelve_subagents(it, auto, cap, shape, seconds)
                it.sidecar.cli("stop")
                results.append((shape, first, twelve_subagents(it, auto, cap, shape, seconds)))
            # Last, when the host is at its warmest.
            right = twelve_subagents(it, fixed, cap, shapes[0], seconds)[2]
        for shape, (plan, finished, took), (again, finished_again, _) in results:
            yield (
                f"{line.line}, cap {cap}, {shape}: {finished} finish in {took:.1f} s,"
                f" {took / right:.2f}x (goal: 1.25x); {plan.refused_after_the_opening_burst()}"
                f" later refusals (6); next run {finished_again} finish,"
                f" {len(again.refused)} refusals (3)"
            )

    for first, (cap, seconds, groups) in enumerate([(3, 2, 2), (1, 1, 4), (8, 3, 2)]):
        shapes, all_warm = list(TOO_MANY)[first::3], threading.Barrier(2 * groups, timeout=300)
        cases = product(LINES, [cap], [shapes[n::groups] for n in range(groups)], [seconds])
        yield from side_by_side(measure, [(*case, all_warm) for case in cases])


def long_answers():
    """A hidden cap of 3 with answers of 15 s, and then one that rises from 2 to 10."""

    def hidden(line):
        with lab() as it:
            plan, finished, took = twelve_subagents(
                it, warm_host(it, AUTO, line), 3, "bare-429", 15
            )
        least = (36 // 3 + 2) * 15  # and the parent's two requests
        yield (
            f"{line.line}, cap 3: {finished} finish in {took:.0f} s, {took / least:.2f}x the least"
            f" possible (goal: 1.25x); {plan.refused_after_the_opening_burst()} later refusals (6)"
        )

    def rising(line):
        with lab() as it:
            host = warm_host(it, AUTO, line)
            plan = Plan(it.model, 2, seconds=15)
            turn = host.begin(subagents(host, it.model, count=16, requests=200)[0])
            until(lambda: plan.refused_after_the_opening_burst() >= 2, 200)
            plan.cap, rose = 10, time.time()
            took = until(lambda: [at for at, level in plan.levels if level >= 8], 300)[0] - rose
            host.interrupt(turn.session)
        yield f"{line.line}: from 2 to 10 just after a probe, at 8 after {took:.0f} s (goal: 90)"

    yield from side_by_side(lambda case, line: case(line), product((hidden, rising), LINES))


def without_the_plugin():
    def measure(line, shape):
        with lab() as it:
            plan, finished, took = twelve_subagents(it, warm_host(it, None, line), 3, shape, 2)
        yield (
            f"{line.line}, cap 3, {shape}: {finished} of 12 finish in {took:.1f} s,"
            f" with {len(plan.refused)} refusals"
        )

    yield from side_by_side(measure, product(LINES, ["kimi", "openrouter", "zai-1305"]))


def moving_cap():
    def measure(line):
        with lab() as it:
            host = warm_host(it, AUTO, line)
            plan = Plan(it.model, 2, seconds=2)
            turn = host.begin(subagents(host, it.model, count=16, requests=200)[0])
            # The worst moment: probes have slowed down all they will, and one has just failed.
            until(lambda: plan.refused_after_the_opening_burst() >= 3, 180)
            plan.cap, rose = 10, time.time()
            took = until(lambda: [at for at, level in plan.levels if level >= 8], 120)[0] - rose
            until(lambda: max(level for _, level in plan.levels) == 10)
            time.sleep(6)
            plan.cap, fell = 3, time.time()
            time.sleep(10)
            refused = [e.began - fell for e in plan.refused if e.began > fell]
            assert not turn.done()
            host.interrupt(turn.session)
        yield (
            f"{line.line}: from 2 to 10, at 8 after {took:.0f} s (goal: 90); from 10 to 3,"
            f" refusals at {', '.join(f'{at:.1f}' for at in refused)} s, in rounds of 2 s"
        )

    yield from side_by_side(measure, product(LINES))


def quota():
    with lab() as it:
        options = AUTO | {"models": {"*": {"requestsPerMinute": 40}}}
        hosts = [it.host(options, line).start() for line in LINES]
        plan = Plan(it.model, shape=TOO_MANY["bare-429"], seconds=1, per_minute=40)
        turns = [host.begin(subagents(host, it.model, 6, 100)[0]) for host in hosts]
        wait(turns, 200)
        first = plan.served[0].began
        used = sum(exchange.began < first + 180 for exchange in plan.served) / 120
        last_round = plan.served[120].began - first
    yield (
        f"40 a minute from v2 and v1: {len(plan.refused)} refusals; {used:.0%} of three minutes'"
        f" quota used (goal: 90%), and the fourth began after {last_round:.0f} s"
    )


def outages():
    shapes = FINAL | {"overloaded": Shape(503, error("The service is overloaded."))}

    def measure(line, name):
        with lab() as it:
            server = Server(line, it.sidecar)
            url = it.model.url if name in shapes else f"http://127.0.0.1:{free_port()}/v1"
            config = {"provider": {"fake": provider(it.model.url), "it": provider(url)}}
            warm_host(it, AUTO, line, server, **config)
            it.model.serve = shapes[name].send if name in shapes else None
            hosts = [
                it.host(each, line, server, model="it/m", **config).start() for each in (AUTO, None)
            ]
            for host in hosts:
                host.new_session()  # so that loading the project and its plugins is not counted
                host.http("GET", host.mcp_path)

            def take_turn(host):
                session, began = host.new_session(), time.monotonic()
                host.begin(it.model.script(), session).result()
                return time.monotonic() - began, host.transcript(session)

            with ThreadPoolExecutor() as threads:
                (ours, transcript), (plain, _) = threads.map(take_turn, hosts)
        said = shapes[name].body["error"]["message"][:30] if name in shapes else "onnect"
        shown = said in transcript
        yield f"{line.line}, {name}: {ours:.1f} s against {plain:.1f} s; message shown: {shown}"

    yield from side_by_side(measure, product(LINES, [*shapes, "connection refused"]), most=4)


def llama_auto():
    """The parent is scripted, since the tiny model calls no tools. Its subagents are not."""
    caches = {"unified": (16_384, "--kv-unified"), "split": (4 * 12_288, "--no-kv-unified")}
    for line, cache in product(LINES, caches):
        with lab() as it, LlamaServer(it.folder / "llama.log", *caches[cache]) as server:
            llama = provider(server.url, context=16_384, output=100)
            config = {"provider": {"fake": provider(it.model.url), "llama": llama}}
            host = it.host(AUTO, line, agent={"general": {"model": "llama/m"}}, **config).start()
            for run in ("first", "second")[: 2 if cache == "unified" else 1]:
                before = server.overflows()
                prompt = it.model.script([host.subagent(f"{run} {n}: go on.") for n in range(6)])
                host.begin(prompt).result()
                # The model never stops by itself, and v2 says so in place of the answer.
                answers = "a" * 50, "still truncated"
                finished = sum(any(a in r for a in answers) for r in it.model.results(prompt))
                yield (
                    f"{line.line}, {cache} cache, {run} run: {finished} of 6 finish;"
                    f" {server.overflows() - before} requests overflow;"
                    f" at most {server.peak_by_log()} at once so far"
                )
                it.sidecar.cli("stop")
