"""Writes history as a sidecar would have at some other time, and reads it as the commands do."""

import sqlite3
import time
from contextlib import closing

from opencode_permits._history.report import build
from opencode_permits._store import tallies
from opencode_permits._store.archive import open_archive
from opencode_permits._store.tallies import DAY, Tally


def wait(pool, seconds, set_by="user", limit=1, project="/project", session="ses_1", at=None):
    common = {"seconds": seconds, "most": seconds, "span": seconds, "at": at or time.time()}
    return [
        Tally("pool", pool, reason=set_by, latest=limit, **common),
        Tally("ending", pool, reason="granted", at=common["at"]),
        Tally("project", project, reason="granted", **common),
        Tally("session", session, project, **common),
    ]


def refusals(pool, times, meaning="cap", limit=None):
    return [Tally("refusal", pool, reason=meaning, times=times, latest=limit, at=time.time())]


def record(file, *events, now=None):
    file.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(file)) as database, database:
        database.executescript(tallies.SCHEMA)
        tallies.add(database, (tally for event in events for tally in event))
        tallies.prune(database, now or time.time())


def report(file, seconds=DAY, now=None):
    now = now or time.time()
    with open_archive(file) as archive:
        return build(archive, now - seconds, now)


def columns(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]
