"""Reads the store for a command. It needs no sidecar, and never changes the file."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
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
        """Minutes if they are kept back to `since`, or else hours, from the oldest that is kept."""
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
    with read_only(path) as database:
        yield Archive(database)


@contextmanager
def read_only(path: Path) -> Iterator[sqlite3.Connection]:
    """A store that does not exist yet reads as an empty one, and is not created."""
    try:
        with ExitStack() as stack:
            database = _open(path, stack) if path.exists() else None
            if database is None or not database.execute(EXISTS).fetchone():
                database = stack.enter_context(closing(sqlite3.connect(":memory:")))
                database.executescript(SCHEMA)
            yield database
    except (OSError, sqlite3.OperationalError) as error:
        raise PermitsError(f"cannot read {path} ({getattr(error, 'strerror', error)})") from None
    except sqlite3.DatabaseError as error:
        raise PermitsError(f"{path} is damaged ({error}); delete it to start afresh") from None


def _open(path: Path, stack: ExitStack, mode: str = "ro") -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?mode={mode}"
    database = stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
    try:
        database.execute("BEGIN")  # so that every query sees the same moment
        [found] = database.execute("PRAGMA user_version").fetchone()
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_READONLY_ROLLBACK:
            raise
        # A sidecar was killed as it wrote. SQLite must undo that write, so it is given a copy.
        copy = Path(stack.enter_context(TemporaryDirectory()), path.name)
        for suffix in ("-journal", ""):
            shutil.copyfile(f"{path}{suffix}", f"{copy}{suffix}")
        return _open(copy, stack, "rw")
    if found > FORMAT:
        raise PermitsError(f"{path} is of a later release's format {found}; upgrade to read it")
    return database
