"""One SQLite file, with what has been learnt for the next sidecar and what happened for `report`.

The file is read once, at the start, and written by a thread of its own. If either fails, limits
still hold. It holds names and numbers: no key, prompt or argument.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from .._errors import PermitsError
from . import tallies
from .tallies import FORMAT, Tally

if TYPE_CHECKING:
    import sqlite3

_SCHEMA = f"BEGIN IMMEDIATE; {tallies.SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"
# Neither the start nor the exit waits longer than this for a disk.
_PATIENCE = 1.0
_BETWEEN_WRITES = 0.1
# Tallies are in no hurry, and a write costs much the same for one as for a hundred.
_BETWEEN_TALLIES = 0.4
_BETWEEN_PRUNINGS = 60.0
# While the disk is stuck, rows beyond this many are dropped. It is enough for 10,000 waits at once.
MOST_PENDING = 50_000

T = TypeVar("T")


class _Row(NamedTuple):
    value: object
    clock: float
    """The sidecar's clock when it was saved. Times within `value` are by that clock."""
    saved: float
    lapses: float


class Store:
    _waits_for_disk: float | None = _PATIENCE

    def __init__(self, path: Path, clock: Callable[[], float]) -> None:
        self.trouble: str | None = None
        self._path = path
        self._clock = clock
        self._loaded: dict[tuple[str, str], _Row] = {}
        self._pending: dict[tuple[str, str], _Row | None] = {}
        self._tallies: list[Tally] = []
        self._pruned_at = float("-inf")
        self._warn: Callable[[str], None] = lambda _: None
        self._hurry = threading.Event()
        self._closing = False
        self._lock = threading.Lock()
        self._writer: threading.Thread | None = None
        if path.exists():
            reader = threading.Thread(target=self._load, daemon=True)
            reader.start()
            reader.join(self._waits_for_disk)

    def warn_through(self, warn: Callable[[str], None]) -> None:
        """`warn` is told of each trouble, past or future, and may be called from any thread."""
        self._warn = warn
        if self.trouble:
            warn(self.trouble)

    def recall(self, kind: str, shape: type[T]) -> Iterator[tuple[str, T, float]]:
        """The name and value of each row of a kind, and a shift in seconds.

        Times in a value are by an earlier sidecar's clock. Adding the shift converts them to ours.
        """
        rows = {name: row for (row_kind, name), row in self._loaded.items() if row_kind == kind}
        if not rows:
            return  # an adapter is slow to build, and this is on the way to the first grant
        adapter = TypeAdapter(shape)
        for name, row in rows.items():
            try:
                value = adapter.validate_json(str(row.value))
            except ValidationError:
                self._complain(f"has a damaged row for {name}, which is forgotten")
                self.forget(kind, name)
            else:
                age = max(time.time() - row.saved, 0)
                yield name, value, self._clock() - age - row.clock

    def keep(self, kind: str, name: str, value: object, *, lasts: float) -> None:
        now = time.time()
        self._queue((kind, name), _Row(value, self._clock(), now, now + lasts))

    def forget(self, kind: str, name: str) -> None:
        self._queue((kind, name), None)

    def learnt(self, pool: str, limit: int, cause: str) -> None:
        self.add([Tally("limit", pool, reason=cause, latest=limit)])

    def add(self, happened: Iterable[Tally]) -> None:
        """Count these as having ended just now."""
        now = time.time()
        with self._lock:
            if self._has_room():
                self._tallies += (tally._replace(at=now) for tally in happened)
                self._start_writer()

    def close(self) -> None:
        with self._lock:
            self._closing = True
            self._hurry.set()
        if writer := self._writer:
            writer.join(_PATIENCE)

    def _queue(self, key: tuple[str, str], row: _Row | None) -> None:
        with self._lock:
            if key in self._pending or self._has_room():
                self._pending[key] = row
                self._hurry.set()
                self._start_writer()

    def _has_room(self) -> bool:
        if len(self._pending) + len(self._tallies) < MOST_PENDING:
            return True
        self._complain("is written too slowly to keep up")
        return False

    def _start_writer(self) -> None:
        if self._writer is None or not self._writer.is_alive():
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
                happened, self._tallies = self._tallies, []
                if not batch and not happened:
                    self._writer = None
                    return
                if not self._closing:
                    self._hurry.clear()
            self._write(batch, happened)
            time.sleep(_BETWEEN_WRITES)
            self._hurry.wait(_BETWEEN_TALLIES)

    def _write(self, batch: dict[tuple[str, str], _Row | None], happened: list[Tally]) -> None:
        def write(database: "sqlite3.Connection") -> None:
            if not database.execute(tallies.EXISTS).fetchone():
                database.executescript(_SCHEMA)
            tallies.add(database, happened)
            if abs((now := time.time()) - self._pruned_at) > _BETWEEN_PRUNINGS:
                self._pruned_at = now
                tallies.prune(database, now)
                database.execute("DELETE FROM learnt WHERE lapses <= ?", [now])
            for key, row in batch.items():
                database.execute("DELETE FROM learnt WHERE kind = ? AND name = ?", key)
                if row:
                    values = [*key, to_json(row.value).decode(), *row[1:]]
                    database.execute("INSERT INTO learnt VALUES (?, ?, ?, ?, ?, ?)", values)

        self._use(write)

    def _use(self, job: Callable[["sqlite3.Connection"], None]) -> None:
        import sqlite3  # a sidecar under which nothing waits never needs it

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
        trouble = f"learnt limits and history may not outlast this sidecar: {self._path} {fault}"
        if trouble != self.trouble:
            self.trouble = trouble
            self._warn(trouble)


class ReadOnlyStore(Store):
    """What has been learnt, for a command to show. Even a damaged file is left as it is."""

    _waits_for_disk = None

    def __init__(self, path: Path) -> None:
        super().__init__(path, time.monotonic)

    def _start_writer(self) -> None:
        pass

    def _use(self, job: Callable[["sqlite3.Connection"], None]) -> None:
        from .archive import read_only

        try:
            with read_only(self._path) as database:
                job(database)
        except PermitsError as error:
            self.trouble = str(error)

    def _complain(self, fault: str) -> None:
        self.trouble = f"{self._path} {fault}"
