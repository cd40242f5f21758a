"""What the sidecar gives a TUI to draw, and what each entry of its menu does."""

import pytest
from pydantic import ValidationError

from opencode_permits._history.reasons import Reasons
from tests.harness.simulation import Peer, Shim, admitted, on_a_loop
from tests.machine.computer import Computer, Program

BUILDS = {"auto": False, "pools": {"builds": {"concurrency": 1, "commands": ["make *"]}}}


@pytest.fixture(autouse=True)
def state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENCODE_PERMITS_HOME", str(tmp_path))


def rows(shim, root="root"):
    groups = shim.call("_host.panel", root=root).groups
    return [(row.name, row.figure, row.detail) for group in groups for row in group]


def entry(shim, title):
    entries = shim.call("_host.menu", root="root").entries
    return next(each for each in entries if each.title.startswith(title))


def choose(shim, entry):
    return shim.call("_host.choose", **entry.choice.model_dump()).message


async def queue(count):
    shim = Shim(BUILDS)
    works = [shim.shell(["root", "child"], "make all") for _ in range(count)]
    await shim.pass_time(3)
    return shim, works


@on_a_loop
async def test_only_a_session_that_waits_has_a_panel_or_is_asked_about_again():
    shim, works = await queue(2)
    waiting, quiet = (shim.call("_host.panel", root=root) for root in ("root", "other"))
    assert (waiting.status, waiting.again_ms) == ("1 waiting", 1000)
    assert waiting.line.startswith("make all waits for builds (1 of 1), behind make all")
    assert (quiet.status, quiet.groups, quiet.line, quiet.again_ms) == ("permits on", [], "", None)
    works[0].end()
    assert shim.call("_host.panel", root="root") == quiet


@on_a_loop
async def test_a_long_queue_is_counted_and_not_read(monkeypatch):
    shim, _ = await queue(101)
    read, reason_of = [], Reasons.of
    monkeypatch.setattr(Reasons, "of", lambda *a: read.append(1) or reason_of(*a))
    names = [name for name, *_ in rows(shim)]
    assert (names[0], names[-1], len(read)) == ("100 waiting", "and 97 more", 3)
    assert len(shim.call("_host.menu", root="root").entries) == 10


@on_a_loop
async def test_titles_and_commands_stay_text():
    shim = Shim(BUILDS)
    for _ in range(2):
        shim.begin(
            ["root"], "call", tool="shell", command="make '\x1b[2J'", title="a\n\x1b]0;b\x07"
        )
    await shim.pass_time(3)
    shown = [*(text for row in rows(shim) for text in row), entry(shim, "Start").title]
    assert "\\x1b]0;b" in "".join(shown)
    assert "".join(shown).isprintable()


@on_a_loop
async def test_a_models_limit_is_shown_and_a_subagents_request_is_named_by_its_title():
    shim = Shim({"auto": False, "models": {"p/m": {"concurrency": 2}, "idle": {"concurrency": 5}}})
    _ = [shim.request(["root", child], title=child) for child in "abc"]
    await shim.pass_time(3)
    assert rows(shim)[-2:] == [("p/m", "2 of 2 requests", ""), ("idle", "0 of 5 requests", "")]
    assert entry(shim, "Start").title == "Start c: request to m now"
    assert entry(shim, "Raise").title == "Raise requests of p/m"


@on_a_loop
async def test_a_waiter_is_started_and_one_that_has_gone_is_no_error():
    shim, works = await queue(3)
    start = entry(shim, "Start")
    assert choose(shim, start) == "Started make all"
    assert await admitted(*works) == [True, True, False]
    works[1].end()
    assert "meanwhile" in choose(shim, start)


@on_a_loop
async def test_a_limit_is_raised_for_a_while():
    shim, works = await queue(3)
    assert choose(shim, entry(shim, "Raise")) == "Raised builds for 30 min: 1 → 2"
    assert await admitted(*works) == [True, True, False]
    assert 29 < Peer(shim.machine).call("lease.list").pools[0].override_ends_in_ms / 60_000 <= 30


@on_a_loop
async def test_every_tui_hears_of_a_pause_and_offers_to_resume_first():
    shim = Shim(BUILDS)
    other = Shim(BUILDS, shim.machine)
    choose(other, entry(other, "Pause"))
    assert [method for method, _ in shim.heard] == ["_host.changed"]
    request = shim.request(["root"])
    await shim.pass_time(3)
    assert shim.call("_host.panel", root="root").status == "permits paused"
    choose(shim, shim.call("_host.menu", root="root").entries[0])
    assert await admitted(request) == [True]


@on_a_loop
async def test_a_paused_command_is_shown_and_resumed():
    computer = Computer()
    shim = computer.shim(machine={"memory": "1GB"})
    jobs = computer.run_many(shim, 2, Program(900, seconds=60, delay=2, rise=3))
    await computer.pass_time(6)
    assert [job.is_paused for job in jobs] == [False, True]
    summary, paused, memory, *_ = rows(shim)
    assert (summary[0], paused[2][:12], memory[0]) == ("1 paused", "is paused at", "memory")
    choose(shim, entry(shim, "Resume hog"))
    assert not jobs[1].is_paused


@on_a_loop
async def test_stopping_a_leftover_and_forgetting_are_confirmed_first():
    computer = Computer()
    shim = computer.shim(machine={"memory": "1GB"})
    server = computer.run(shim, "serve &", Program(300, seconds=10**6, detaches=True))
    await computer.pass_time(20)
    stop, forget = entry(shim, "Stop serve"), entry(shim, "Forget")
    assert all([stop.question, forget.question])
    choose(shim, stop)
    await computer.pass_time(5)
    assert server.ended <= computer.clock.now()
    assert choose(shim, forget) == "Forgot what commands cost"


@pytest.mark.parametrize("choice", [("_sidecar.stop", {}), ("lease.allow", {"pid": 1})])
@on_a_loop
async def test_a_choice_that_no_menu_gives_is_refused(choice):
    with pytest.raises(ValidationError):
        Shim(BUILDS).call("_host.choose", method=choice[0], params=choice[1], done="")
