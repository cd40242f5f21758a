"""What the server has been told of this machine's stages, and what it must be told next.

Theory of operation: changes only mark a stage. `changes` compares each marked stage with what the
server was last told of it. An entry is never amended. It is removed and added under a new id in the
same call, so a grant that crosses the change names an old id, and starts nothing.

The server does not renew entries one by one, which would cost more the longer the queue. All
entries of one TTL hang on one *lifeline*, and lapse together when that is not renewed.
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
# The server keeps no count of passes. A priority is a head start instead, so none can starve.
_HEAD_START_MS = 300_000
# No answer is this long on its way.
_CLOCK_WAS_SET_MS = 2500


class _Told(NamedTuple):
    id: str
    claims: Claims
    ttl_ms: int
    order: tuple[int, int] | None
    """A waiter's tier and priority. None for a holder."""

    @property
    def lifeline(self) -> str:
        return self.id.rpartition(".")[0]


class Changes(NamedTuple):
    remove: dict[Stage, str]
    add: list[Item]


class Statement:
    def __init__(self, machine: str, host: str, ancestors: Callable[[Work], list[Work]]) -> None:
        self.stages: dict[int, Stage] = {}
        self._machine = machine
        self._host = host
        self._ancestors = ancestors
        self._connection = 0
        self._clock_offset = -inf
        self._versions = count()
        self._told: dict[Stage, _Told] = {}
        self._lifelines: Counter[tuple[str, int]] = Counter()
        self._marked: dict[Stage, None] = {}
        self._waiters_to_add: dict[Stage, None] = {}
        self._granted: set[Stage] = set()

    @property
    def lifelines(self) -> dict[str, int]:
        """Each with its TTL."""
        return dict(self._lifelines.keys())

    @property
    def has_changes(self) -> bool:
        return bool(self._marked or self._waiters_to_add)

    def key(self, stage: Stage) -> str:
        return f"{self._machine}-{stage.serial:x}"

    def id(self, stage: Stage) -> str | None:
        return told.id if (told := self._told.get(stage)) else None

    def was_granted(self, stage: Stage) -> bool:
        """False once it has been restated, since the server counts that whether it fits or not."""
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

        An answer is older than it looks by the time that it took, so the quickest is the truest.
        """
        offset = servers - ours
        if not 0 < self._clock_offset - offset < _CLOCK_WAS_SET_MS:
            self._clock_offset = offset

    def begin_again(self) -> tuple[str, str]:
        """Take the server to know nothing. Returns the range of the ids that it must forget."""
        self._connection += 1
        self._granted.clear()
        self._told, self._lifelines, self._waiters_to_add = {}, Counter(), {}
        self._marked = dict.fromkeys(sorted(self.stages.values(), key=Stage.place))
        return f"{self._machine}.", f"{self._machine}.{self._connection:08x}"

    def changes(self) -> Changes:
        """Holders are never put off to a later call, or their permits would look free meanwhile."""
        changes, marked, self._marked = Changes({}, []), self._marked, {}
        for stage in marked:
            is_live, told = stage.serial in self.stages, self._told.get(stage)
            if is_live and self._is_as_told(stage):
                continue
            if told:
                changes.remove[stage] = self._told.pop(stage).id
                self._lifelines -= Counter([(told.lifeline, told.ttl_ms)])
            if is_live and (stage.cleared or told):
                changes.add.append(self._add(stage))
            elif is_live:
                self._waiters_to_add[stage] = None
        changes.add.extend(map(self._add, list(islice(self._waiters_to_add, _WAITERS_AT_ONCE))))
        return changes

    def stage_named(self, id: str) -> Stage | None:
        """By any id that it has had."""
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
        lifeline = f"{self._machine}.{self._connection:08x}.{ttl_ms}"
        id = f"{lifeline}.{stage.serial}-{next(self._versions)}"
        self._told[stage] = _Told(id, claims, ttl_ms, order)
        self._lifelines[lifeline, ttl_ms] += 1
        work, (tier, priority) = stage.work, order or (0, Priority.NORMAL)
        above = (each for ancestor in self._ancestors(work) for each in ancestor.stages)
        return {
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
            "claims": list(map(_claim, claims)),
            "under": " ".join(self.key(each) for each in above if each.serial in self.stages),
        }


def ttl_of(stage: Stage) -> float:
    return max(sharing_of(stage.shared).ttl or stage.work.ttl, SHORTEST_TTL)


def _terms(stage: Stage) -> tuple[Claims, int, tuple[int, int] | None]:
    order = None if stage.cleared else (stage.rank.tier, stage.rank.priority)
    return stage.shared, round(ttl_of(stage) * 1000), order


def _claim(claim: Claim) -> Item:
    pool = plain(claim.pool)
    return {
        "pool": pool,
        "limit": OWN_LIMIT if claim.limit is None else claim.limit,
        "weight": claim.weight,
        "alone": claim.alone,
        "per_minute": isinstance(pool, RequestsPerMinute | TokensPerMinute),
    }
