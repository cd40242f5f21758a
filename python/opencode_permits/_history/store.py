"""What has been learnt, kept in one SQLite file so that the next sidecar need not learn it again.

The file is read once, at the start, and written by a thread of its own. If either fails, that costs
only the memory. It holds the names of pools and numbers: no key, prompt or command.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import structlog
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

if TYPE_CHECKING:
    import sqlite3

log = structlog.get_logger()

FORMAT = 1
_SCHEMA = f"""
    CREATE TABLE IF NOT EXISTS learnt (
        kind TEXT, name TEXT, value TEXT, clock REAL, saved REAL, lapses REAL,
        PRIMARY KEY (kind, name)
    );
    PRAGMA user_version = {FORMAT};
"""
# Neither the start nor the exit waits longer than this for a disk.
_PATIENCE = 1.0
_BETWEEN_WRITES = 0.1

T = TypeVar("T")


class _Row(NamedTuple):
    value: object
    clock: float
    """The sidecar's clock when it was saved. Times within `value` are by that clock."""
    saved: float
    lapses: float


class Store:
    def __init__(self, path: Path, clock: Callable[[], float]) -> None:
        self.trouble: str | None = None
        self._path = path
        self._clock = clock
        self._loaded: dict[tuple[str, str], _Row] = {}
        self._pending: dict[tuple[str, str], _Row | None] = {}
        self._lock = threading.Lock()
        self._writer: threading.Thread | None = None
        if path.exists():
            reader = threading.Thread(target=self._load, daemon=True)
            reader.start()
            reader.join(_PATIENCE)

    def recall(self, kind: str, shape: type[T]) -> Iterator[tuple[str, T, float]]:
        """Each name and value of a kind, and what to add to its times to make them this clock's."""
        for (row_kind, name), row in self._loaded.items():
            if row_kind == kind:
                age = max(time.time() - row.saved, 0)
                try:
                    value = TypeAdapter(shape).validate_json(str(row.value))
                except ValidationError:
                    self._complain(f"has a damaged row for {name}, which is forgotten")
                    self.forget(kind, name)
                else:
                    yield name, value, self._clock() - age - row.clock

    def keep(self, kind: str, name: str, value: object, *, lasts: float) -> None:
        now = time.time()
        self._queue((kind, name), _Row(value, self._clock(), now, now + lasts))

    def forget(self, kind: str, name: str) -> None:
        self._queue((kind, name), None)

    def close(self) -> None:
        if writer := self._writer:
            writer.join(_PATIENCE)

    def _queue(self, key: tuple[str, str], row: _Row | None) -> None:
        with self._lock:
            self._pending[key] = row
            if self._writer is None:
                self._writer = threading.Thread(target=self._write_all, daemon=True)
                self._writer.start()

    def _load(self) -> None:
        def read(database: "sqlite3.Connection") -> None:
            query = "SELECT kind, name, value, clock + 0.0, saved + 0.0, lapses FROM learnt"
            rows = database.execute(f"{query} WHERE lapses > ?", [time.time()])
            self._loaded = {
                (kind, name): _Row(*row) for kind, name, *row in rows if None not in row
            }

        self._use(read)

    def _write_all(self) -> None:
        while True:
            with self._lock:
                batch, self._pending = self._pending, {}
                if not batch:
                    self._writer = None
                    return
            self._write(batch)
            time.sleep(_BETWEEN_WRITES)

    def _write(self, batch: dict[tuple[str, str], _Row | None]) -> None:
        def write(database: "sqlite3.Connection") -> None:
            database.execute("DELETE FROM learnt WHERE lapses <= ?", [time.time()])
            for key, row in batch.items():
                database.execute("DELETE FROM learnt WHERE kind = ? AND name = ?", key)
                if row:
                    values = [*key, to_json(row.value).decode(), *row[1:]]
                    database.execute("INSERT INTO learnt VALUES (?, ?, ?, ?, ?, ?)", values)

        self._use(write)

    def _use(self, job: Callable[["sqlite3.Connection"], None]) -> None:
        import sqlite3  # most sidecars never learn anything

        try:
            self._path.touch(mode=0o600)
            with closing(sqlite3.connect(self._path, timeout=_PATIENCE)) as database, database:
                [found] = database.execute("PRAGMA user_version").fetchone()
                if found > FORMAT:
                    self._complain(f"is of a later release's format {found}, so it is left alone")
                    return
                if found < FORMAT:
                    database.executescript(_SCHEMA)
                job(database)
        except (OSError, sqlite3.OperationalError) as error:
            self._complain(f"cannot be used ({getattr(error, 'strerror', error)})")
        except sqlite3.DatabaseError as error:
            self._complain(f"is damaged ({error}), so it is started afresh")
            with suppress(OSError):
                self._path.replace(self._path.with_suffix(".damaged"))

    def _complain(self, fault: str) -> None:
        trouble = f"learnt limits may not outlast this sidecar: {self._path} {fault}"
        if trouble != self.trouble:
            log.warning("the store failed", fault=fault)
        self.trouble = trouble
