"""What is made of the tallies: their bounds, the timeline, and the suggestion."""

import json
import sqlite3
import time
from contextlib import closing
from datetime import datetime

import pytest

from opencode_permits._config.validate import validate
from opencode_permits._pools import parse
from opencode_permits._store import tallies
from opencode_permits._store.archive import EVER, open_archive
from opencode_permits._store.tallies import DAY, HOUR, MINUTE, Tally
from tests.history.records import columns, record, refusals, report, wait

NOW = time.time() // HOUR * HOUR


@pytest.fixture
def file(tmp_path):
    return tmp_path / "store.sqlite"


def ever_waited(file):
    with open_archive(file) as archive:
        return {each.name: each.seconds for each in archive.sums(EVER) if each.topic == "pool"}


def periods(file):
    with closing(sqlite3.connect(file)) as database:
        return database.execute("SELECT DISTINCT step, start FROM tallies WHERE step").fetchall()


@pytest.mark.parametrize(
    ("pool", "family"),
    [
        ("builds", "builds"),
        ("step", "step"),
        ("step:ses_1", "step"),
        ("warm-up:ab12", "warm-up"),
        ("pool:builds:ses_1", "pool:builds"),
        ("pool:builds:project:C:\\work", "pool:builds"),
        ("pool:lent:ses_1", "pool:lent"),
        ("subagent:machine", "subagent:machine"),
        ("subagent:project:/work", "subagent:project"),
        ("subagent:ses_1", "subagent:session"),
        ("subagent:ses_1:lent:12345678", "subagent:session:lent"),
        ("requests:ollama/qwen3:8b", "requests:ollama/qwen3:8b"),
    ],
)
def test_a_family_names_no_session(pool, family):
    assert parse(pool).family == family


def test_a_long_wait_is_spread_over_the_time_that_it_lasted(file):
    hour = NOW - time.localtime(NOW).tm_gmtoff % HOUR
    record(file, wait("builds", 10 * MINUTE, at=hour), wait("tests", 30, at=hour + 90))
    bars = columns(report(file, HOUR, hour + 120)["timeline"], "waitedMs", "pool")
    assert bars == [(60_000, "builds")] * 10 + [(0, None), (30_000, "tests")]
    assert report(file, 5 * MINUTE, hour + 120)["waitedMs"] == 210_000


def test_old_history_goes_and_the_totals_stay(file):
    record(file, *(wait("a", 10, at=NOW - days * DAY - 20) for days in (40, 10, 0)), now=NOW)
    assert [report(file, days * DAY, NOW)["waits"] for days in (1, 11, 99)] == [1, 2, 2]
    assert len(periods(file)) == 3
    assert ever_waited(file) == {"a": 30}


def test_a_full_table_loses_its_oldest_periods_and_the_report_says_from_when(file, monkeypatch):
    monkeypatch.setattr(tallies, "MOST_ROWS", 10)
    record(file, *(wait("a", 10, at=NOW - n * HOUR - 20) for n in range(9)), now=NOW)
    found = report(file, DAY, NOW)
    assert (found["waits"], len(periods(file))) == (2, 4)
    assert datetime.fromisoformat(found["since"]).timestamp() == NOW - 2 * HOUR
    assert ever_waited(file) == {"a": 90}


def test_names_beyond_the_bound_are_counted_together(file):
    for batch in range(2):
        record(file, *(wait(f"{batch}-{n}", 1, at=NOW - 20) for n in range(400)))
    found, totals = report(file), ever_waited(file)
    assert columns(found["pools"][:1], "pool", "waits") == [("(other)", 300)]
    assert (found["waits"], len(totals), totals["(other)"]) == (800, 101, 700)


@pytest.mark.parametrize(
    ("events", "paste"),
    [
        ([wait("builds", 60, limit=2), wait("step", 9)], "opencode-permits limit builds 4"),
        ([wait("-my pool", 60, "override")], "opencode-permits limit -- '-my pool' 2"),
        ([wait("subagent:machine", 60, limit=3)], "opencode-permits limit subagent:machine 6"),
        ([wait("subagent:session", 60)], '"subagent": {"concurrency": 2, "scope": "session"}'),
        ([wait("step", 60, limit=3)], '"tool": {"concurrency": 6}'),
        ([wait("pool:builds", 60)], '"concurrency": 2'),
        ([wait("requests:p/m", 60)], '"models": {"p/m": {"concurrency": "adaptive"}}'),
        ([wait("pause:machine", 60)], "opencode-permits resume"),
        ([wait("requests:p", 60, "override")], "opencode-permits limit requests:p --reset"),
    ],
)
def test_a_limit_of_the_users_own_gets_something_to_paste(file, events, paste):
    record(file, *events)
    assert report(file)["suggestion"]["paste"] == paste
    if "{" in paste:
        validate(json.loads(f"{{{paste}}}"))


@pytest.mark.parametrize(
    ("events", "words"),
    [
        ([wait("requests:p/m#ab12", 60, "provider")], "No setting"),
        ([wait("requests:p", 60), refusals("requests:p/m", 1)], "No setting"),
        ([wait("tokens-per-minute:p", 60)], "still what p allows"),
        ([wait("shared/team:tokens-per-minute:p", 60)], "still what p allows"),
        ([wait("memory:machine", 60, "machine")], "machine's memory"),
        ([wait("cpus:machine", 60, "machine")], "machine's cores"),
        ([wait("turn:machine", 60, "run")], "memory allows"),
        ([wait("builds", 60), wait("cpus:machine", 20, "machine")], "Leave it"),
        ([wait("subagent:machine", 60), wait("requests:p", 20, "provider")], "Leave it"),
        ([wait("subagent:machine", 60), refusals("requests:p", 9)], "Leave it"),
    ],
)
def test_nothing_is_to_be_raised_where_a_provider_or_the_machine_is_full(file, events, words):
    record(file, *events)
    suggestion = report(file)["suggestion"]
    assert words in suggestion["text"]
    assert suggestion["paste"] is None


@pytest.mark.parametrize(
    ("kind", "cores", "advice"),
    [("tsc", 1.6, ""), ("pytest", 1, ""), ("npm run build", 4, ""), ("cargo build", 4, "(-j)")],
)
def test_fewer_workers_are_advised_only_for_a_command_that_has_some(file, kind, cores, advice):
    used = Tally("command", kind, "/project", most=1e9, seconds=10, cpu_seconds=10 * cores)
    record(file, wait("memory:machine", 60, "machine"), [used._replace(at=time.time())])
    text = report(file)["suggestion"]["text"]
    assert f"`{kind}` took the most." in text
    assert ("workers" in text, advice in text) == (bool(advice), True)


@pytest.mark.parametrize(
    "event",
    [
        wait("builds", 2),
        wait("warm-up", 60, "sidecar"),
        wait("new-command", 60, "sidecar"),
        refusals("requests:p", 50, "overload", limit=0),
        refusals("requests:p", 50, "cap", limit=None),
    ],
)
def test_there_is_no_suggestion_for_the_sake_of_one(file, event):
    record(file, event)
    assert report(file)["suggestion"] is None


def test_the_machine_is_not_blamed_for_an_override(file):
    record(file, wait("cpus:machine", 60, "override"))
    assert report(file)["suggestion"]["paste"] == "opencode-permits limit cpus:machine --reset"
