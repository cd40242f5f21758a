"""`report` and `metrics`, run as a user runs them."""

import json
import os
import shlex
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families
from rich.cells import cell_len

from opencode_permits._store.tallies import Tally
from tests.harness.wait import until
from tests.history.records import columns, record, refusals, report, wait

HOSTILE = '\x1b]0;title\x07"\\\n[bold]\ud800' + "広" * 300


@pytest.fixture
def file(sidecar):
    return sidecar.home / "store.sqlite"


def samples(text):
    return {
        (sample.name.removeprefix("opencode_permits_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def record_everything(file, name):
    now = time.time()
    others = [
        Tally("command", name, name, seconds=9, cpu_seconds=20, most=10**9, at=now),
        Tally("limit", name, reason="the provider's headers", latest=3, at=now),
        Tally("retry", name, at=now),
        Tally("reclaim", name, reason="wrapper killed, command ended", at=now),
    ]
    record(file, wait(name, 600, project=name, session=name), refusals(name, 2), others)


def test_with_no_history_they_say_so_and_start_and_create_nothing(sidecar):
    assert "nothing has waited" in sidecar.cli("report").stdout
    assert samples(sidecar.cli("metrics").stdout) == {("sidecar_up",): 0}
    assert not sidecar.home.exists()


def test_a_time_without_a_unit_is_a_usage_error(sidecar):
    done = sidecar.cli("report", "--since", "24", check=False)
    assert (done.returncode, "such as 90m" in done.stderr) == (2, True)


def test_a_wait_is_told_after_its_sidecar_has_stopped(running, file):
    client = running.connect()
    client.hold("holder", "builds")
    client.ask("waiter", "builds")
    assert "error" in client.answer(client.ask("late", "builds", timeoutMs=500))
    until(lambda: report(file)["waits"])
    live = samples(running.cli("metrics").stdout)
    assert live.pop(("wait_seconds_total", "builds")) >= 0.4
    assert live == {
        ("waits_total", "timeout", "builds"): 1,
        ("sidecar_up",): 1,
        ("pool_used", "builds"): 1,
        ("pool_waiting", "builds"): 1,
        ("pool_limit", "builds"): 1,
    }
    running.cli("stop")
    found = json.loads(running.cli("report", "--json", "--since", "1h").stdout)
    assert columns(found["pools"], "pool", "setBy", "timeouts") == [("builds", "user", 1)]
    # The stop itself interrupted nobody, and took no lease from its holder.
    assert (found["waits"], found["interrupts"], found["reclaims"]) == (2, 0, [])
    assert running.endpoint is None


def test_the_suggested_command_can_be_pasted(sidecar, file):
    record(file, wait("-my pool", 60))
    [line] = [line for line in sidecar.cli("report").stdout.splitlines() if " limit -- " in line]
    sidecar.cli(*shlex.split(line)[1:])
    assert columns(sidecar.listing()["pools"], "name", "limit") == [("-my pool", 2)]


def test_stored_text_stays_text_and_tables_fit_80_columns(sidecar, file):
    record_everything(file, HOSTILE)
    text = sidecar.cli("report").stdout
    assert text.replace("\n", "").isprintable()
    _summary, suggestion, *tables = text.split("\n\n")
    assert ["\\x1b" in part for part in (suggestion, *tables)] == [True] * 9
    assert max(cell_len(line) for table in tables for line in table.split("\n")) == 80


def later_format(file):
    with closing(sqlite3.connect(file)) as database:
        database.execute("PRAGMA user_version = 2")


@pytest.mark.parametrize(
    ("damage", "words"),
    [(lambda file: file.write_text("no database " * 99), "is damaged"), (later_format, "format 2")],
)
def test_a_store_that_cannot_be_read_is_named_and_left_as_it_is(sidecar, file, damage, words):
    record(file, wait("builds", 60))
    damage(file)
    before = file.read_bytes()
    failed, metrics = sidecar.cli("report", check=False), sidecar.cli("metrics")
    assert (failed.returncode, words in failed.stderr, words in metrics.stderr) == (1, True, True)
    assert samples(metrics.stdout) == {("sidecar_up",): 0}
    assert file.read_bytes() == before


@pytest.mark.skipif(
    not shutil.which("promtool") and not os.environ.get("CI"), reason="needs promtool"
)
def test_promtool_accepts_the_metrics_and_their_labels_are_bounded(running, file):
    record_everything(file, HOSTILE)
    client = running.connect()
    for number, pool in enumerate(["step:ses_1", "step:ses_2", *(f"z{n}" for n in range(120))]):
        client.call("_process.acquire", id=str(number), pool=pool, limit=1, ancestors=[])
    text = running.cli("metrics").stdout
    used = {key[1]: value for key, value in samples(text).items() if key[0] == "pool_used"}
    assert (len(used), used["step"], used["(other)"]) == (101, 2, 21)
    assert len({key[0] for key in samples(text)}) == 9
    assert "ses_" not in text
    assert text.replace("\n", "").isprintable()
    check = ["promtool", "check", "metrics"]
    done = subprocess.run(check, input=text, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
