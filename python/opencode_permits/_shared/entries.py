"""Keeps this machine's entries on the server in step with its stages.

A stage that changes is only marked. When the next call is made, `changes` compares each marked
stage with what was last sent for it, so a stage that came and went meanwhile costs nothing.

An entry is never edited. It is removed, and added under a new id, in one call. A grant that was
already on its way then names the old id and is ignored, so no work starts on outdated claims.

Renewing each entry would cost more the longer the queue. So all entries with the same TTL share one
*heartbeat key*. Only that is renewed, and when it is not, they lapse together.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count, islice
from math import inf
from typing import NamedTuple

from .._ledger import Claim, Claims
from .._pools import RequestsPerMinute, TokensPerMinute, plain, sharing_of
from .._scheduler import Priority, Stage, Work
from .server.messages import OWN_LIMIT, Item

# Across a network, a shorter TTL would lapse on any hiccup.
SHORTEST_TTL = 1.0
# A script keeps every other machine waiting while it runs.
_WAITERS_AT_ONCE = 250
# On the server a higher priority is a head start, so a lower one is delayed but never starves.
_HEAD_START_MS = 300_000
# No reply takes this long to arrive, so a larger jump in the offset means that a clock was set.
_CLOCK_WAS_SET_MS = 2500


class _Told(NamedTuple):
    id: str
    claims: Claims
    ttl_ms: int
    order: tuple[int, int] | None
    """A waiter's tier and priority. None for a holder."""

    @property
    def heartbeat(self) -> str:
        return self.id.rpartition(".")[0]


class Entries:
    def __init__(
        self,
        machine: str,
        host: str,
        ancestors: Callable[[Work], list[Work]],
        progress: Callable[[Work], str | None],
    ) -> None:
        self.stages: dict[int, Stage] = {}
        self._machine = machine
        self._host = host
        self._ancestors = ancestors
        self._progress = progress
        self._connection = 0
        self._clock_offset = -inf
        self._versions = count()
        self._told: dict[Stage, _Told] = {}
        self._heartbeats: Counter[tuple[str, int]] = Counter()
        self._marked: dict[Stage, None] = {}
        self._waiters_to_add: dict[Stage, None] = {}
        self._granted: set[Stage] = set()

    @property
    def heartbeats(self) -> dict[str, int]:
        """Each key with its TTL."""
        return dict(self._heartbeats.keys())

    @property
    def has_changes(self) -> bool:
        return bool(self._marked or self._waiters_to_add)

    def key(self, stage: Stage) -> str:
        return f"{self._machine}-{stage.serial:x}"

    def id(self, stage: Stage) -> str | None:
        return told.id if (told := self._told.get(stage)) else None

    def was_granted(self, stage: Stage) -> bool:
        """False once it is resent as a holder, which the server counts without checking room."""
        return stage in self._granted

    def put(self, stage: Stage) -> None:
        self.stages[stage.serial] = stage
        if not self._is_as_told(stage):
            self._marked[stage] = None

    def remove(self, stage: Stage) -> None:
        del self.stages[stage.serial]
        self._granted.discard(stage)
        self._waiters_to_add.pop(stage, None)
        if stage in self._told:
            self._marked[stage] = None
        else:
            self._marked.pop(stage, None)

    def compare_clocks(self, servers: float, ours: float) -> None:
        """Tickets are turned into the server's time, so that a wrong clock wins no place in line.

        The time in a reply is late by however long the reply took, so the largest offset is kept.
        """
        offset = servers - ours
        if not 0 < self._clock_offset - offset < _CLOCK_WAS_SET_MS:
            self._clock_offset = offset

    def begin_again(self) -> tuple[str, str]:
        """Send everything again. Returns the range of the old ids, which the server must forget."""
        self._connection += 1
        self._granted.clear()
        self._told, self._heartbeats, self._waiters_to_add = {}, Counter(), {}
        self._marked = dict.fromkeys(sorted(self.stages.values(), key=Stage.place))
        return f"{self._machine}.", f"{self._machine}.{self._connection:08x}"

    def changes(self) -> tuple[dict[Stage, str], list[Item]]:
        """The ids to remove, and the entries to add.

        Holders are never put off to a later call, or their permits would look free meanwhile.
        """
        marked, self._marked = self._marked, {}
        remove, add = {}, []
        for stage in marked:
            is_live, told = stage.serial in self.stages, self._told.get(stage)
            if is_live and self._is_as_told(stage):
                continue
            if told:
                remove[stage] = self._told.pop(stage).id
                self._heartbeats -= Counter([(told.heartbeat, told.ttl_ms)])
            if is_live and (stage.cleared or told):
                add.append(self._add(stage))
            elif is_live:
                self._waiters_to_add[stage] = None
        add.extend(map(self._add, list(islice(self._waiters_to_add, _WAITERS_AT_ONCE))))
        return remove, add

    def stage_named(self, id: str) -> Stage | None:
        """Finds a stage by any id that its entry has had."""
        serial = id.rpartition(".")[2].partition("-")[0]
        return self.stages.get(int(serial)) if serial.isdecimal() and len(serial) < 20 else None

    def granted(self, ids: list[str]) -> Iterator[Stage]:
        """The stages that these grants clear. One that has changed since it asked is left out."""
        for id in ids:
            stage = self.stage_named(id)
            told = self._told.get(stage) if stage else None
            if stage and told and told.id == id:
                self._told[stage] = told._replace(order=None)
                if told.claims == stage.shared:
                    self._granted.add(stage)
                    yield stage
                else:
                    self._marked[stage] = None

    def _is_as_told(self, stage: Stage) -> bool:
        return stage in self._told and self._told[stage][1:] == _terms(stage)

    def _add(self, stage: Stage) -> Item:
        self._waiters_to_add.pop(stage, None)
        claims, ttl_ms, order = _terms(stage)
        heartbeat = f"{self._machine}.{self._connection:08x}.{ttl_ms}"
        id = f"{heartbeat}.{stage.serial}-{next(self._versions)}"
        self._told[stage] = _Told(id, claims, ttl_ms, order)
        self._heartbeats[heartbeat, ttl_ms] += 1
        work, (tier, priority) = stage.work, order or (0, Priority.NORMAL)
        above = (each for ancestor in self._ancestors(work) for each in ancestor.stages)
        progress = self._progress(work)
        return {
            **({"progress": progress} if progress else {}),
            "id": id,
            "key": self.key(stage),
            "machine": self._host,
            # Never the label, which may be a command.
            "tool": work.about.tool or "process",
            "status": "waiting" if order else "held",
            "tier": tier,
            "since": work.ticket + self._clock_offset,
            "handicap": (priority - Priority.HIGH) * _HEAD_START_MS,
            "serial": stage.serial,
            "claims": list(map(item_of, claims)),
            "under": " ".join(self.key(each) for each in above if each.serial in self.stages),
        }


def ttl_of(stage: Stage) -> float:
    return max(sharing_of(stage.shared).ttl or stage.work.ttl, SHORTEST_TTL)


def _terms(stage: Stage) -> tuple[Claims, int, tuple[int, int] | None]:
    order = None if stage.cleared else (stage.rank.tier, stage.rank.priority)
    return stage.shared, round(ttl_of(stage) * 1000), order


def item_of(claim: Claim) -> Item:
    pool = plain(claim.pool)
    return {
        "pool": pool,
        "limit": OWN_LIMIT if claim.limit is None else claim.limit,
        "weight": claim.weight,
        "alone": claim.alone,
        "per_minute": isinstance(pool, RequestsPerMinute | TokensPerMinute),
    }
