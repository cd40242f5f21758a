"""Asks model servers what they have loaded, and keeps the own limits of "auto" pools at that."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ..._errors import PermitsError, ServerBusyError, ServerDownError, UnknownServerError
from ..._facts import Request
from ..._ledger import PoolKey, Room
from ..._pools import Requests, Tokens, is_within, plain
from ..._recent import Recent
from ..._scheduler import Scheduler, Work
from ..._store.store import Store
from ..claims import Server
from .loaded import Capacity, Kind, Loaded, shared_by

# Short, so that a model that was loaded again with another size is followed.
FINDING_LASTS = 1.0
# Under "*" most servers will never tell, and a request must not wait long to hear that.
_SILENCE_LASTS = 60.0
_LONGEST_UNASKED_WAIT = 1.0
_UNIFIED_LASTS = 30 * 24 * 3600.0


class Served(NamedTuple):
    """One model on one server."""

    url: str | None
    provider: str
    alias: str
    model: str
    local_only: bool

    @classmethod
    def of(cls, request: Request, local_only: bool) -> "Served":
        model = request.served_as or request.model
        return cls(request.base_url, request.provider, request.model, model, local_only)

    def key(self, loaded: Loaded) -> str:
        return f"{self.provider}/{self.model}" if loaded.one_of_several else self.provider


class _Finding(NamedTuple):
    loaded: Loaded | None = None
    trouble: str | None = None
    stale_at: float = float("-inf")
    told_at: float = float("-inf")
    is_news: bool = False
    """False if `loaded` is only kept from before."""


class Discovery:
    def __init__(
        self, scheduler: Scheduler, store: Store, on_answer: Callable[[Served, Loaded], None]
    ) -> None:
        self._on_answer = on_answer
        self._scheduler = scheduler
        self._store = store
        self._findings: Recent[Served, _Finding] = Recent()
        self._probes: dict[Served, asyncio.Task[None]] = {}
        self._followers: dict[Served, set[Work]] = {}
        self._followed: dict[Work, Served] = {}
        self._sent: set[Work] = set()
        # A server is asked one thing at a time, so that its answers come in the order of events.
        self._asking: dict[str | None, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._spare: set[Served] = set()
        self._just_answered: set[Served] = set()
        self._rooms: dict[PoolKey, Room] = {}
        # No server says whether its cache is unified. One that has overflowed is, at that size.
        self._unified = {name: size for name, size, _ in store.recall("unified", Capacity)}

    async def follow(self, work: Work, request: Request, *, local_only: bool) -> str | None:
        """Have the request's pools follow its server until it ends. Returns why they cannot."""
        served = self._followed[work] = Served.of(request, local_only)
        self._followers.setdefault(served, set()).add(work)
        self._move_limits()
        if (probe := self._probe(served)) and not work.already_running:
            with suppress(TimeoutError):
                patience = _LONGEST_UNASKED_WAIT if local_only else None
                await asyncio.wait_for(asyncio.shield(probe), patience)
        return self._finding(served).trouble

    def found_for(self, work: Work) -> tuple[Served, Loaded] | None:
        if (served := self._followed.get(work)) and (loaded := self._finding(served).loaded):
            return served, loaded
        return None

    def server_of(self, work: Work) -> Server | None:
        if (found := self.found_for(work)) is None:
            return None
        served, loaded = found
        if loaded.capacity is None:
            return Server(served.key(loaded), unified=False) if loaded.is_narrow else None
        key = served.key(loaded)
        return Server(key, unified=self._unified.get(Tokens(key)) == loaded.capacity)

    async def sending(self, work: Work) -> None:
        """Waits while llama-swap is asked, since a swap now would be undone by the question."""
        if served := self._followed.get(work):
            loaded = self._finding(served).loaded
            if loaded and loaded.kind is Kind.LLAMA_SWAP and not work.already_running:
                async with self._asking[served.url]:
                    pass
            if not work.outcome:
                self._sent.add(work)

    def ask_again(self, work: Work) -> None:
        """The request's answer has begun, so a model that was not loaded is now."""
        if served := self._followed.get(work):
            self._just_answered.add(served)
            self._probe(served)

    def let_one_queue(self, served: Served, allowed: bool) -> None:
        """Allow a request more than there are slots, unless the user named the provider."""
        if served.local_only and allowed != (served in self._spare):
            self._spare ^= {served}
            self._move_limits()

    def overflowed(self, work: Work) -> bool:
        """True if the server's size is known, so that a budget applies from now on."""
        found, server = self.found_for(work), self.server_of(work)
        if not (found and server and (capacity := found[1].capacity)):
            return False
        if not server.unified:
            self._unified[Tokens(server.key)] = capacity
            self._store.keep("unified", Tokens(server.key), capacity, lasts=_UNIFIED_LASTS)
            self._store.learnt(Tokens(server.key), capacity.tokens, "an overflow")
            self._scheduler.refresh(self._followed)
        return True

    def ended(self, work: Work) -> None:
        self._sent.discard(work)
        if served := self._followed.pop(work, None):
            self._probe(served)  # this request may be what made the server load its model
            self._followers[served].discard(work)
            if not self._followers[served]:
                del self._followers[served]
                self._move_limits()

    def notes(self) -> dict[str, str]:
        note = "{} tokens for all requests together, learnt from an overflow"
        return {pool: note.format(size.tokens) for pool, size in self._unified.items()}

    def forget(self, name: str) -> None:
        for pool in [pool for pool in self._unified if is_within(pool, name)]:
            del self._unified[pool]
            self._store.forget("unified", pool)
            self._scheduler.refresh(self._followed)

    def _probe(self, served: Served) -> asyncio.Task[None] | None:
        stale = self._scheduler.clock.now() > self._finding(served).stale_at
        if (stale or served in self._just_answered) and served not in self._probes:
            self._probes[served] = asyncio.create_task(self._follow_up(served))
        return self._probes.get(served)

    async def _follow_up(self, served: Served) -> None:
        before = self._finding(served)
        try:
            async with self._asking[served.url]:
                finding = await self._ask(served, before)
        finally:
            del self._probes[served]
        followers = list(self._followers.get(served, ()))
        pools_before = self.server_of(followers[0]) if followers else None
        self._findings[served] = finding
        if followers and finding.loaded != before.loaded:
            same_pools = self.server_of(followers[0]) == pools_before
            self._move_limits(refresh=[] if same_pools else followers)
        if finding.loaded and finding.is_news:
            self._on_answer(served, finding.loaded)
        self._probe(served)  # an answer may have begun while we asked

    async def _ask(self, served: Served, before: _Finding) -> _Finding:
        from .servers import discover  # keeps urllib out of the sidecar's start

        at_the_server = (self._followed[work] for work in self._sent)
        alone = all(each.model == served.model for each in at_the_server if each.url == served.url)
        answered = served in self._just_answered
        self._just_answered.discard(served)
        ask = partial(discover, before=before.loaded, alone=alone, answered=answered)
        try:
            loaded = await asyncio.to_thread(ask, served.url, served.model, served.local_only)
        except PermitsError as error:
            return _after_a_failure(served, before, error, self._scheduler.clock.now())
        now, is_sized = self._scheduler.clock.now(), loaded.capacity or loaded.is_narrow
        trouble = None if is_sized else f"{loaded.kind.value} gives no size for the model yet"
        return _Finding(loaded, trouble, now + FINDING_LASTS, now, is_news=True)

    def _finding(self, served: Served) -> _Finding:
        return self._findings.get(served, _Finding())

    def _move_limits(self, refresh: list[Work] | None = None) -> None:
        by_key: dict[str, list[Capacity]] = {}
        for served in self._followers:
            if (loaded := self._finding(served).loaded) and loaded.capacity:
                tokens, slots = loaded.capacity
                capacity = Capacity(tokens, slots + (served in self._spare))
                for key in (served.key(loaded), f"{served.provider}/{served.alias}"):
                    by_key.setdefault(key, []).append(capacity)
        rooms: dict[PoolKey, Room] = {}
        for key, capacities in by_key.items():
            tokens, slots = shared_by(capacities)
            rooms |= {Tokens(key): Room(tokens), Requests(key): Room(slots)}
        stale = dict.fromkeys(refresh or ())
        if moved := {pool for pool, _ in rooms.items() ^ self._rooms.items()}:
            # A shared claim names the limit itself, so it does not follow the pool's own.
            for work in self._followed:
                if any(plain(claim.pool) in moved for each in work.stages for claim in each.shared):
                    stale[work] = None
        self._rooms = rooms
        self._scheduler.set_rooms(self, rooms, stale)


def _after_a_failure(served: Served, before: _Finding, error: PermitsError, now: float) -> _Finding:
    failed = _Finding(None, str(error), now + FINDING_LASTS, before.told_at)
    is_busy = isinstance(error, ServerBusyError) and before.told_at > float("-inf")
    if served.local_only and (is_busy or now - before.told_at < _SILENCE_LASTS):
        # A server that answered a moment ago is only busy, so its last limits are kept.
        return failed._replace(loaded=before.loaded)
    if served.local_only and not isinstance(error, ServerDownError):
        failed = failed._replace(stale_at=now + _SILENCE_LASTS)
    if isinstance(error, UnknownServerError):
        return failed._replace(loaded=Loaded(None, Kind.UNKNOWN, served.model), is_news=True)
    return failed
