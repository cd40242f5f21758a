"""The adapters, given what real hosts did. tests/e2e/record.py has the scenario of each recording.

A session may run one call at a time. Calls are named by their command or tool, and requests by
their purpose. The cause of what the shim did is the recording's entry at the time, or "timer".
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.harness.bun import SHIM, run_on_bun

HERE = Path(__file__).parent
both_hosts = pytest.mark.parametrize("line", ["v2", "v1"])


class Trace:
    def __init__(self, notes):
        self.notes = notes

    def calls(self):
        """What happened to everything but primary requests, in order."""
        return [f"{n['verb']} {n['what']}" for n in self.notes if "primary" not in n["what"]]

    def all(self, verb):
        return [call.removeprefix(f"{verb} ") for call in self.calls() if call.startswith(verb)]

    def __getitem__(self, happening):
        return next(n for n in self.notes if f"{n['verb']} {n['what']}" == happening)

    def cause(self, happening):
        return self[happening]["cause"]

    def ms_between(self, first, second):
        return self[second]["at"] - self[first]["at"]

    def in_order(self, *happenings):
        places = [self.notes.index(self[happening]) for happening in happenings]
        return places == sorted(places)


class Replay:
    def __init__(self, folder):
        self.folder = folder
        self.shim = SHIM

    def __call__(self, line, name, edit=lambda tape: None):
        """Plays a recording, and checks that the shim has left nothing behind."""
        recording = (HERE / "recordings" / f"{line}-{name}.jsonl").read_text()
        tape = [json.loads(entry) for entry in recording.splitlines()]
        edit(tape)
        played = "\n".join(map(json.dumps, tape))
        result = run_on_bun(HERE / "replay.js", self.shim, line, home=self.folder, given=played)
        trace = Trace(result.pop("trace"))
        assert result == {"unreleased": [], "timers": 0}
        assert trace.all("tell") == []
        return trace

    def sabotage(self, file, old, new):
        self.shim = shutil.copytree(SHIM, self.folder / "shim")
        source = (self.shim / file).read_text()
        assert old in source
        (self.shim / file).write_text(source.replace(old, new))


@pytest.fixture
def replay(tmp_path):
    return Replay(tmp_path)


def place_of(tape, text):
    return next(place for place, entry in enumerate(tape) if text in json.dumps(entry))


@both_hosts
def test_an_interrupt_refuses_the_queued_calls_before_it_frees_the_running_one(replay, line):
    trace = replay(line, "interrupt")
    assert trace.all("ask") == ["sleep 60", "echo b", "echo c"]
    assert trace.all("start") == ["sleep 60"]
    assert trace.all("refuse") == ["echo b", "echo c"]
    assert trace.all("release") == ["echo b", "echo c", "sleep 60"]
    assert trace.cause("release sleep 60") not in ("abort", "session.idle", "timer")


@both_hosts
def test_a_rejected_prompt_hands_its_permit_to_the_next_call(replay, line):
    trace = replay(line, "rejected_prompt")
    assert trace.in_order("start echo a", "prompt echo a", "release echo a", "start true")
    assert trace.cause("release echo a") == {"v2": "threw", "v1": "message.part.updated"}[line]


def test_on_v1_only_the_call_with_a_prompt_asks_twice(replay):
    trace = replay("v1", "approved_prompt")
    assert trace.all("ask") == ["echo a", "true", "inner echo a"]
    assert trace.all("defer") == ["echo a"]
    assert trace.cause("ask inner echo a") == "shell.env"
    assert trace.all("release") == ["echo a", "echo a", "true"]


def test_a_prompt_that_is_heard_after_its_command_has_started_frees_no_pool(replay):
    def lag(tape):
        asked = tape.pop(place_of(tape, "permission.asked"))
        started = place_of(tape, "shell.env")
        tape.insert(started + 1, asked | {"at": tape[started]["at"]})

    trace = replay("v1", "approved_prompt", lag)
    assert (trace.all("prompt"), trace.all("defer")) == (["echo a"], [])


def test_on_a_v2_that_shows_no_fiber_a_call_keeps_its_pools_during_a_prompt(replay):
    trace = replay("v2", "approved_prompt")
    assert (trace.all("prompt"), trace.all("defer")) == (["echo a"], [])


@both_hosts
def test_a_prompt_rejected_inside_code_mode_ends_the_outer_call(replay, line):
    trace = replay(line, "rejected_inner_call")
    assert trace.in_order("ask inner lab_fail", "prompt execute", "release execute", "start true")
    assert trace.cause("release execute") == {"v2": "threw", "v1": "message.part.updated"}[line]


@both_hosts
def test_inner_calls_end_one_by_one_while_the_outer_call_keeps_its_permit(replay, line):
    trace = replay(line, "inner_calls")
    assert trace.all("ask inner") == ["lab_fail", "lab_work"]
    assert trace.all("release") == ["lab_fail", "lab_work", "execute", "true"]
    assert trace.in_order("release lab_fail", "start lab_work", "release execute", "start true")


def test_when_a_stream_breaks_v2_lets_its_calls_run_on(replay):
    trace = replay("v2", "broken_stream")
    assert trace.cause("release primary") == "body"
    assert trace.in_order("release primary", "release sh wait", "start echo b")


def test_when_a_stream_breaks_v1_refuses_its_queued_calls_and_admits_the_retrys(replay):
    trace = replay("v1", "broken_stream")
    assert trace.cause("refuse echo b") == "session.status"
    assert trace.cause("release sh wait") in ("tool.execute.after", "timer")
    assert trace.all("start") == ["sh wait", "true"]


@both_hosts
def test_a_subagent_has_a_slot_from_its_first_request_until_it_stops(replay, line):
    tool, stop = {
        "v2": ("subagent", "session.execution.succeeded"),
        "v1": ("task", "session.idle"),
    }[line]
    trace = replay(line, "subagent")
    assert trace.all("ask") == [tool, "true", "slot in ses2", "echo child in ses2"]
    assert trace.in_order("ask slot in ses2", "ask primary in ses2")
    assert trace.in_order("release echo child in ses2", f"release {tool}", "start true")
    assert trace.cause("release slot in ses2") == stop


def test_a_background_shell_is_counted_until_it_exits(replay):
    trace = replay("v2", "background_shell")
    assert trace.all("release") == ["true", "sh wait"]
    assert trace.cause("release sh wait") == "shell.exited"


def test_a_background_shell_that_exits_before_its_call_returns_ends_with_the_call(replay):
    # The host does this only by chance, so the recorded exit is moved forward.
    def exit_early(tape):
        exited = tape.pop(place_of(tape, '"status": "exited", "id": "sh1"'))
        returned = place_of(tape, '"returned"')
        tape.insert(returned, exited | {"at": tape[returned]["at"]})

    assert replay("v2", "background_shell", exit_early).cause("release sh wait") == "returned"


def test_a_refused_title_on_a_v2_that_shows_no_fiber_is_released_by_its_silence_timer(replay):
    assert replay("v2", "refused_title").ms_between("start title", "release title") == 5000


def test_a_title_that_answers_after_its_silence_timer_is_counted_again(replay):
    def answer_late(tape):
        title = {"sessionID": "ses1", "kind": "title", "response": {"status": 200}}
        at = tape[-1]["at"] + 8000
        tape.append({"at": at, "hook": "session.http.response", "input": title, "ref": "late"})
        tape.append({"at": at + 100, "body": "read", "ref": "late"})

    trace = replay("v2", "refused_title", answer_late)
    assert trace.calls()[-3:] == ["release title", "ask title", "release title"]


def test_a_refused_title_on_v1_is_released_when_its_fetch_fails(replay):
    assert replay("v1", "refused_title").cause("release title") == "failed"


def test_a_call_whose_end_v1_never_reports_has_one_second_to_die(replay):
    trace = replay("v1", "deleted_session")
    assert trace.cause("refuse true") == "session.deleted"
    assert trace.ms_between("refuse true", "release lab_work") == 1000


def test_a_failed_call_with_a_repeated_id_is_released_after_ten_seconds(replay):
    trace = replay("v1", "repeated_id")
    assert trace.all("release") == ["echo a", "read", "true"]
    assert trace.ms_between("start read", "release read") == 10_000


def test_after_v2_unloads_wrapped_calls_end_by_themselves_and_a_shell_is_let_go(replay):
    trace = replay("v2", "unload")
    assert trace.in_order("release sh wait", "start echo b")
    assert trace.cause("release sh wait") == trace.cause("release echo b") == "returned"
    assert trace.cause("release sleep 60") == "timer"


def test_when_v1_unloads_everything_ends_at_once(replay):
    trace = replay("v1", "unload")
    assert trace.all("refuse") == ["echo b"]
    assert trace.cause("release sh wait") == "unload"


def test_a_session_with_work_is_not_forgotten_among_many_others(replay):
    def crowd(tape):
        place = place_of(tape, "session.idle")
        for n in range(600):
            part = {"type": "step-start", "sessionID": f"other{n}"}
            event = {"type": "message.part.updated", "properties": {"part": part}}
            tape.insert(place, {"at": tape[place]["at"], "event": event})

    assert replay("v1", "interrupt", crowd).cause("refuse echo b") == "session.idle"


def test_a_turns_late_events_end_nothing_of_the_next_turn(replay):
    def resume_at_once(tape):
        # The child's last events are heard only after its next turn has begun a request.
        stop = place_of(tape, '"session.execution.succeeded"')
        at, child = tape[stop]["at"], {"sessionID": "ses2"}
        request = child | {"kind": "primary", "model": {"id": "m", "providerID": "fake"}}
        streamed = {"type": "session.step.streamed", "data": child}
        tape[stop:] = [
            {"at": at, "lag": True},
            {"at": at, "event": streamed},
            tape[stop],
            {"at": at, "event": {"type": "session.execution.started", "data": child}},
            {"at": at, "hook": "session.model.request", "input": request},
            {"at": at, "lag": False},
            *tape[stop + 1 :],
            {"at": at + 2000, "event": streamed},
            {"at": at + 3000, "event": tape[stop]["event"]},
        ]

    trace = replay("v2", "subagent", resume_at_once)
    *_, request, slot = trace.notes
    assert (request["what"], slot["what"]) == ("primary in ses2", "slot in ses2")
    assert slot["at"] - request["at"] == 1000
    assert trace.all("ask").count("slot in ses2") == 1


def test_control_an_adapter_that_ignores_a_shells_exit_leaks(replay):
    replay.sabotage("v2/calls.ts", "shells.exited(data.id)", "{}")
    with pytest.raises(AssertionError, match="sh wait"):
        replay("v2", "background_shell")


def test_control_an_adapter_that_does_not_wait_starts_the_queued_calls(replay):
    replay.sabotage("v1/calls.ts", "await work.admitted;", "")
    assert replay("v1", "interrupt").all("start") == ["sleep 60", "echo b", "echo c"]
