"""Reads the tallies, for commands. It needs no sidecar, and imports nothing that is slow to."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from .._errors import PermitsError
from .tallies import ALL_TIME, EXISTS, FORMAT, HOUR, KEPT_FOR, MINUTE, SCHEMA, Tally

_WITHIN = "step = ? AND start BETWEEN ? AND ?"


class Window(NamedTuple):
    """The periods of one step that start from `since` to `until`."""

    step: int
    since: int
    until: int


EVER = Window(ALL_TIME, 0, 0)


class Archive:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def window(self, since: float, now: float) -> Window:
        """By the minute if minutes go back that far. It begins later if not even hours do."""
        horizons = dict(self._database.execute("SELECT step, start + 0 FROM horizons"))
        oldest = {step: max(now - kept, horizons.get(step) or 0) for step, kept in KEPT_FOR.items()}
        step = MINUTE if since >= oldest[MINUTE] else HOUR
        return Window(step, int(max(since, oldest[step]) // step * step), int(now))

    def sums(self, window: Window) -> list[Tally]:
        # Beside a lone max(), SQLite takes a bare column from the row that has the maximum.
        query = f"""
            SELECT topic, name, reason, latest + 0, max(at + 0.0) FROM tallies
            WHERE {_WITHIN} AND topic IN ('pool', 'limit', 'refusal') GROUP BY topic, name, reason
        """
        latest = {row[:3]: row[3:] for row in self._database.execute(query, window)}
        query = f"""
            SELECT topic, name, project, reason, CAST(total(times) AS INTEGER), total(seconds),
                total(cpu_seconds), ifnull(max(most + 0.0), 0)
            FROM tallies WHERE {_WITHIN} GROUP BY topic, name, project, reason
        """
        return [
            Tally(*row, *latest.get((row[0], row[1], row[3]), ()))
            for row in self._database.execute(query, window)
        ]

    def waits_over_time(self, window: Window) -> list[tuple[int, str, float]]:
        """The start of a period, a pool, and seconds waited for it. The earliest come first."""
        query = f"""
            SELECT start, name, seconds + 0.0 FROM tallies
            WHERE {_WITHIN} AND topic = 'pool' AND seconds > 0 ORDER BY start
        """
        return self._database.execute(query, window).fetchall()


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    """A store that does not exist yet reads as an empty one, and is not created."""
    try:
        with closing(_connect(path) or _empty()) as database:
            yield Archive(database)
    except (OSError, sqlite3.OperationalError) as error:
        raise PermitsError(f"cannot read {path} ({getattr(error, 'strerror', error)})") from None
    except sqlite3.DatabaseError as error:
        raise PermitsError(f"{path} is damaged ({error}); delete it to start afresh") from None


def _connect(path: Path) -> sqlite3.Connection | None:
    if not path.exists():
        return None
    # With "ro", SQLite could not roll back what a killed sidecar had half written.
    database = sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)
    try:
        database.execute("BEGIN")  # so that every query sees the same moment
        [found] = database.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise PermitsError(f"{path} is of a later release's format {found}; upgrade to read it")
        if database.execute(EXISTS).fetchone():
            return database
    except BaseException:
        database.close()
        raise
    database.close()
    return None


def _empty() -> sqlite3.Connection:
    database = sqlite3.connect(":memory:")
    database.executescript(SCHEMA)
    return database
