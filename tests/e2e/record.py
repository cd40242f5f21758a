"""Records what the real hosts do to the shim, for tests/shim/adapters to replay.

pytest collects this file only when it is named: `scripts/test tests/e2e/record.py`.
Each test writes the recording of its own name.
"""

import json
import re
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

from tests.harness.hosts import V1, V2, plugin_path, provider
from tests.harness.wait import until

ADAPTERS = Path(__file__).parents[1] / "shim" / "adapters"
OPTIONS = {
    "tool": {"concurrency": 1},
    "subagent": {"concurrency": 1},
    "models": {"fake": {"concurrency": 4}},
}
# Events about the work of sessions. The rest concern catalogues, files and the display.
KEPT = re.compile(
    r"(shell|permission|message\.part\.updated"
    r"|session\.(created|deleted|idle|status|error|execution|step|tool|retry|compaction))"
    r"(?!\.input)"
)
WAIT = "sh wait"  # runs until the project has a file named "go"


def on(*lines):
    return pytest.mark.parametrize("line", lines, ids=[line.line for line in lines])


def compact(tape):
    """Drops the noise, counts time from the first entry, and numbers the host's random ids."""
    entries = [json.loads(line) for line in tape.splitlines()]
    counts, origin = Counter(), entries[0]["at"]

    @cache
    def numbered(kind, _):
        counts[kind] += 1
        return f'"{kind}{counts[kind]}"'

    for entry in entries:
        entry["at"] -= origin
        if event := entry.get("event"):
            if not KEPT.match(event["type"]):
                continue
            if "created" in event:
                event["created"] -= origin
        text = json.dumps(entry, separators=(",", ":"))
        yield re.sub(r'"([a-z]{2,3})_(\w{20,})"', lambda id: numbered(*id.groups()), text) + "\n"


def tape_of(host):
    return (host.project / "tape.jsonl").read_text()


def await_shell(host):
    until(lambda: re.search(r'"shell\.(env|created)"', tape_of(host)))


@pytest.fixture
def record(line, start, sidecar, request):
    hosts, failures = [], request.session.testsfailed

    def record(**config):
        options = OPTIONS | {"shim": plugin_path(sidecar.command)}
        key, entry = line.entry(str(ADAPTERS / "recorder"), options)
        config[key] = [entry, *config.get(key, [])]
        hosts.append(start(line, None, **config))
        (hosts[0].project / "wait").write_text("until test -e go; do sleep 0.02; done")
        return hosts[0]

    yield record
    if request.session.testsfailed == failures:
        sidecar.await_empty()
        name = request.node.originalname.removeprefix("test_")
        recording = "".join(compact(tape_of(hosts[0])))
        assert not re.search(r'[" ]/\w|script-\d+-mark', recording), "a path or a prompt got in"
        (ADAPTERS / "recordings" / f"{line.line}-{name}.jsonl").write_text(recording)


def test_interrupt(line, record, model, sidecar):
    host = record()
    turn = host.begin(model.script([line.shell(c) for c in ("sleep 60", "echo b", "echo c")]))
    sidecar.await_counts(leases=1, waiting=2)
    await_shell(host)
    host.interrupt(turn.session)
    turn.result()


def reject(host, prompt, sidecar):
    turn = host.begin(prompt)
    asked = host.await_prompt(turn.session)
    sidecar.await_counts(leases=1, waiting=1)
    host.reply(turn.session, asked, "reject")
    turn.result()


def test_rejected_prompt(line, record, model, sidecar):
    host = record(permission={"bash": {"*": "allow", "echo *": "ask"}})
    reject(host, model.script([line.shell("echo a"), line.shell("true")]), sidecar)


def test_approved_prompt(line, record, model):
    host = record(permission={"bash": {"*": "allow", "echo *": "ask"}})
    turn = host.begin(model.script([line.shell("echo a"), line.shell("true")]))
    host.reply(turn.session, host.await_prompt(turn.session), "once")
    turn.result()


def test_rejected_inner_call(line, record, model, sidecar):
    host = record(permission={"lab_fail": "ask"}, **line.mcp(code_mode=True))
    calls = [("execute", {"code": "await tools.lab.fail({})"}), line.shell("true")]
    reject(host, model.script(calls), sidecar)


def test_inner_calls(line, record, model, probe):
    code = f"""
        try {{ await tools.lab.fail({{}}) }} catch {{}}
        await tools.lab.work({json.dumps(probe.arguments("inner"))})"""
    calls = [("execute", {"code": code}), line.shell("true")]
    record(**line.mcp(code_mode=True)).turn(model.script(calls))


def test_broken_stream(line, record, model, sidecar):
    def break_once(exchange):
        if len(model.exchanges) > 1:
            return exchange.answer([line.shell("true")])
        exchange.calls([line.shell(WAIT), line.shell("echo b")])
        await_shell(host)
        sidecar.await_counts(waiting=1)
        exchange.event("error", error={"type": "overloaded_error", "message": "Overloaded"})
        # v2 lets the calls finish before it tries again, and v1 does not.
        until(lambda: re.search('"retry"' if line is V1 else '"body"', tape_of(host)))
        return (host.project / "go").touch()

    host = record(provider={"fake": provider(model.url, "@ai-sdk/anthropic")})
    host.turn(model.script(break_once))


def test_subagent(line, record, model):
    child = model.script([line.shell("echo child")])
    record().turn(model.script([line.subagent(child), line.shell("true")]))


def test_refused_title(record, model):
    model.serve = lambda exchange: exchange.is_title or model.follow_script(exchange)
    host = record()
    host.turn(model.script(), host.new_session(title=None))
    until(lambda: any(exchange.is_title for exchange in model.exchanges))


@on(V2)
def test_background_shell(record, model):
    host = record()
    host.turn(model.script([V2.shell(WAIT, background=True), V2.shell("true")]))
    until(lambda: "session.execution.succeeded" in tape_of(host))
    (host.project / "go").touch()
    # The host tells the model of the exit, in a turn of its own.
    until(lambda: tape_of(host).count("session.execution.succeeded") == 2)


@on(V1)
def test_deleted_session(record, model, probe, sidecar):
    host = record(**V1.mcp(code_mode=False))
    turn = host.begin(
        model.script([("lab_work", probe.arguments("a", held=True)), V1.shell("true")])
    )
    probe.await_started("a")
    sidecar.await_counts(leases=1, waiting=1)
    host.delete(turn.session)
    sidecar.await_empty()


@on(V1)
def test_repeated_id(record, model):
    calls = [(*V1.shell("echo a"), "same"), (*V1.read("missing.txt"), "same"), V1.shell("true")]
    record().turn(model.script(calls))


def test_unload(line, record, model, sidecar):
    host = record()
    left_running = [V2.shell("sleep 60", background=True)] if line is V2 else []
    turn = host.begin(model.script([*left_running, line.shell(WAIT), line.shell("echo b")]))
    until(lambda: model.exchanges and tape_of(host).count(WAIT) > 1)
    sidecar.await_counts(waiting=1)
    if line is V1:
        host.quieten()
    else:
        del host.config["plugins"]
        host.configure(None)
    until(lambda: '"unload"' in tape_of(host))
    (host.project / "go").touch()
    turn.exception(60)
