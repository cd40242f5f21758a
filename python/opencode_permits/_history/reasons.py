"""Says in a person's words what work is, what it waits for, behind whom, and for how long."""

from collections import Counter
from functools import cache
from typing import NamedTuple

from .. import _pools as pools
from .._ledger import Pool, PoolKey
from .._scheduler import About, Scheduler, Stage, wording
from .._scheduler.lending import Lent
from .._scheduler.pausing import AWAITED, Pause
from .._text import printable, some
from .estimates import Estimates, roughly

_PHRASES: dict[type[PoolKey], str] = {
    pools.Step: "a slot among its session's tool calls",
    pools.SubagentSlots: "a subagent slot",
    pools.WarmUp: "its prompt to be cached",
    pools.LocalTurn: "its turn at {}",
    pools.Requests: "a request slot at {}",
    pools.Closed: "a request slot at {}",
    pools.Retry: "a request slot at {}",
    pools.Tokens: "room in the context of {}",
    pools.RequestsPerMinute: "the request quota of {}",
    pools.TokensPerMinute: "the token quota of {}",
    pools.Turns: "room for another turn",
    pools.Budget: "memory",
    pools.FreeMemory: "free memory",
    pools.Cores: "cores",
    pools.KindCores: "cores, so as not to time out",
    pools.NewKind: "the first of its kind",
    Pause: AWAITED,
    Lent: "the permit that it was started under",
}


class Reason(NamedTuple):
    place: int | None
    """In line, from 1."""
    cause: str
    behind: str | None = None
    seconds: float | None = None
    """About how long it has left."""

    def __str__(self) -> str:
        text = f"{self.cause}, behind {self.behind}" if self.behind else self.cause
        return text if self.seconds is None else f"{text}; {roughly(self.seconds)} to go"


class Reasons:
    """Describes each pool only once, since most waiters share a few. Make a new one each time."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.counts_down = False
        """It has given an estimate, so what it said goes out of date with no event."""
        self._scheduler = scheduler
        self._state_of = cache(_state_of)
        self._estimates = Estimates(scheduler)

    def of(self, waiter: Stage) -> Reason:
        if blocked_by := self._scheduler.blocked_by(waiter):
            pool = blocked_by[0]
            # A place in a shared pool is unknown, since other machines' waiters are not here.
            place = None if pool.key.shared else pool.ahead_of(waiter) + 1
            seconds = self._estimates.of(waiter)
            self.counts_down |= seconds is not None
            return Reason(place, *self._state_of(pool), seconds)
        return Reason(None, wording.RECOVERING)


def what(about: About) -> str:
    """Names work without its session. "Primary", opencode's word for the usual request, is cut."""
    if _is_subagent(about) and about.title:
        return f'subagent "{printable(about.title, 28)}"'
    return printable(about.label.removeprefix("primary "), 40)


def _is_subagent(about: About) -> bool:
    """False for the call that started a subagent, whose label on v2 is the tool's name."""
    return about.tool == "subagent" != about.label


def _whose(about: About) -> str:
    name = what(about)
    if about.title and not _is_subagent(about):
        name += f' in "{printable(about.title, 28)}"'
    return f"{name} ({about.note})" if about.note else name


def _state_of(pool: Pool[Stage]) -> tuple[str, str | None]:
    if pool.room.note:
        return f"{_phrase(pool.key)}, {pool.room.note}", None
    holders = Counter(_whose(lease.work.about) for lease in pool.holders())
    names = [name if count == 1 else f"{name} (x{count})" for name, count in holders.items()]
    use = pool.key.share(pool.used, pool.limit)
    return f"{_phrase(pool.key)} ({use})", some(names, 2) or wording.no_holder(pool)


def _phrase(key: PoolKey) -> str:
    phrase = _PHRASES.get(type(pools.plain(key)), "{}")
    return phrase.format(printable(pools.parse(key).subject, 40))
