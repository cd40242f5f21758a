"""All that release 0.2.0 stored is put to use. record.py had that release write the files."""

import hashlib
import json
import re
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from opencode_permits._store.tallies import HOUR
from tests.harness import valkey
from tests.harness.simulation import Machine, Shim, admitted, on_a_loop, settle
from tests.harness.wait import until
from tests.history.records import columns

HERE = Path(__file__).parent
DUMP = (HERE / "store.sql").read_text()
KINDS = "cost gate quota spent account unified mark begun shared"
TOPICS = "pool ending project session refusal retry limit command reclaim"


def sql(file, statement, *values):
    with closing(sqlite3.connect(file)) as database, database:
        return database.execute(statement, values).fetchall()


@pytest.fixture
def store(sidecar):
    """The files, as if they had just been written, and for a project in the test's folder."""
    sidecar.home.mkdir(exist_ok=True)
    shutil.copy(HERE / "overrides.json", sidecar.home)
    file, now = sidecar.home / "store.sqlite", time.time()
    with closing(sqlite3.connect(file)) as database:
        database.executescript(DUMP.replace("/project", str(sidecar.folder)))
    sql(file, "UPDATE learnt SET lapses = lapses - saved + ?1, saved = ?1", now)
    [[last]] = sql(file, "SELECT max(at) FROM tallies")
    shift = (now - last) // HOUR * HOUR
    sql(file, "UPDATE tallies SET start = start + ?1, at = at + ?1 WHERE step", shift)
    return file


def configure(sidecar, options):
    config = {"plugin": [["opencode-permits", options]]}
    (sidecar.folder / "opencode.json").write_text(json.dumps(config))


def test_the_dump_has_every_kind_of_row(store):
    assert {kind for [kind] in sql(store, "SELECT kind FROM learnt")} == set(KINDS.split())
    assert {topic for [topic] in sql(store, "SELECT topic FROM tallies")} == set(TOPICS.split())


def test_a_sidecar_has_the_overrides_and_the_learnt_limits(store, running):
    client = running.connect()
    pools = {pool["name"]: pool for pool in client.call("lease.list")["pools"]}
    overrides = {name: pool["limit"] for name, pool in pools.items() if pool["overridden"]}
    assert overrides == {"builds": 2, "subagent:machine": 0}
    assert pools["requests:p/m"]["limit"] == 3
    assert columns([pools["requests-per-minute:q/m"]], "limit", "used") == [(50, 7)]
    assert "5000 tokens" in pools["tokens:local"]["note"]
    assert client.call("lease.stats")["warnings"] == []


@on_a_loop
async def test_a_limit_stays_with_the_account_that_it_was_learnt_for(store):
    shim = Shim({"models": {"*": {"concurrency": "adaptive"}}}, Machine(store))
    for account, at_once in ("bb", 5), ("aa", 3):
        requests = [shim.request([f"{account}{n}"], account=account) for n in range(5)]
        assert sum(await admitted(*requests)) == at_once


@pytest.mark.parametrize(
    ("earlier", "later"),
    [(["other"], ["new"]), (["busy", "fresh"], ["busy", "child"])],
    ids=["mark", "begun"],
)
@on_a_loop
async def test_the_order_of_sessions_is_kept(store, earlier, later):
    """`other` has had its turn, and `child` has begun. Without the store, tickets decide."""
    for file, expected in (None, [True, False]), (store, [False, True]):
        shim = Shim({"models": {"o": {"concurrency": 1}}}, Machine(file))
        await (holder := shim.request(["holder"], provider="o"))
        fact = holder.fact
        waiters = [
            shim.ask("_host.begin", ticket=n, held=False, waitedMs=0, fact=fact | {"lineage": who})
            for n, who in enumerate((earlier, later), 1)
        ]
        await settle()
        holder.end()
        assert await admitted(*waiters) == expected


@pytest.mark.skipif(not valkey.program(), reason="needs Valkey")
def test_the_last_sidecars_entries_on_a_shared_server_are_retired(store, sidecar):
    def digest(url):
        return json.dumps(hashlib.sha256(f"{url} default".encode()).hexdigest()[:16])

    [[machine, where]] = sql(store, "SELECT name, value FROM learnt WHERE kind = 'shared'")
    assert where == digest(re.search(r"redis://\S+", DUMP)[0])
    server = valkey.Valkey(sidecar.folder / "valkey")
    try:
        sql(store, "UPDATE learnt SET value = ? WHERE kind = 'shared'", digest(server.url))
        gpu = {"tools": ["x"], "concurrency": 1, "scope": "shared"}
        configure(sidecar, {"shared": {"url": server.url}, "pools": {"gpu": gpu}})
        sidecar.cli("run", "--pool", "gpu", "--", "true")
        # The row is forgotten only once the server has been told to drop that sidecar's entries.
        until(lambda: not sql(store, "SELECT 1 FROM learnt WHERE name = ?", machine))
    finally:
        server.kill()


def test_explain_has_the_cost(store, sidecar):
    configure(sidecar, {"auto": True})
    assert "1,200 MB at its peak and 2.0 cores" in sidecar.cli("explain", "cargo build").stdout


def test_report_and_metrics_have_every_topic(store, sidecar):
    found = json.loads(sidecar.cli("report", "--json").stdout)
    pools = columns(found["pools"][:2], "pool", "waitedMs", "waits", "interrupts")
    assert pools == [("requests:o", 121_000, 4, 1), ("builds", 60_000, 1, 0)]
    assert columns(found["projects"][:1], "project", "waits") == [(str(sidecar.folder), 4)]
    assert columns(found["sessions"], "session", "waits") == [("busy", 3), ("other", 1)]
    assert columns(found["commands"], "kind", "peakBytes") == [("cargo build", 1_200_000_000)]
    assert columns(found["refusals"][:1], "meanings", "retries") == [({"cap": 3}, 1)]
    assert ("requests:p/m", 3) in columns(found["limits"], "pool", "limit")
    assert columns(found["reclaims"], "pool", "reason") == [("builds", "TTL passed")]
    assert 'wait_seconds_total{pool="builds"} 60' in sidecar.cli("metrics").stdout
