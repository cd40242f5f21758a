"""What the model is told of a long wait, on the result of each kind of call."""

import json
import re

from tests.harness.hosts import V2
from tests.harness.wait import until

MARK = "[opencode-permits]"
OPTIONS = {"subagent": {"concurrency": 1}, "pools": {"all": {"concurrency": 1, "tools": ["*"]}}}


def ends_in_a_note(result, cause="room in the pool `all`"):
    note = rf"This call waited \d\d\.\ds for {cause}, .* not try it again because of the wait\.\W*$"
    return result.count(MARK) == 1 and bool(re.search(note, result))


def test_each_call_that_waited_says_so_and_no_other_does(line, start, model, probe, sidecar):
    host, coding = (start(line, OPTIONS, **line.mcp(code_mode=each)) for each in (False, True))
    (host.project / "a.txt").write_text("the file's text")
    holder = model.script([line.shell(probe.command("holder", held=True))])
    turns = [host.begin(holder, host.new_session("Plan the party"))]
    probe.await_started("holder")

    calls = [line.shell("echo it ran"), line.read(host.project / "a.txt")]
    calls += [("lab_work", probe.arguments("mcp")), line.read(host.project / "missing")]
    plain = model.script(calls, [line.shell("echo at once")])
    inner = json.dumps([probe.arguments(name) for name in "ab"])
    code = f"await Promise.all({inner}.map((a) => tools.lab.work(a))); return 'both ran'"
    coded = model.script([("execute", {"code": code})])
    children = [model.script([line.shell("true")]) for _ in range(2)]
    parent = model.script([line.subagent(child) for child in children])
    turns += [host.begin(plain), coding.begin(coded), host.begin(parent)]
    sidecar.await_counts(waiting=8)
    until(lambda: min(row["ageMs"] for row in sidecar.listing()["waiting"]) > 10_000)
    probe.let_go()
    for turn in turns:
        turn.result()

    shell, read, mcp, failed, later = model.results(plain)
    noted = {"it ran": shell, "file's text": read, "ok": mcp, "both ran": model.results(coded)[0]}
    for own, result in noted.items():
        assert own in result.partition(MARK)[0]
        assert ends_in_a_note(result), result
    assert "missing" in failed
    if line is V2:
        assert ends_in_a_note(json.loads(failed)["error"]["message"]), failed
    else:
        assert MARK not in failed  # v1 calls no hook for a tool that throws.
    assert MARK not in later + model.results(holder)[0]
    first, second = sorted(model.results(parent), key=lambda result: MARK in result)
    assert MARK not in first
    assert ends_in_a_note(second, "a subagent slot"), second
    before, *_, after = (exchange.body["messages"] for exchange in model.of(plain))
    assert before[0] == after[0]
    assert "the party" not in str(after)
    assert "work.py" not in str(after)
