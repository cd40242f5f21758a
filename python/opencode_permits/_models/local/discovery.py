"""Keeps the own limits of "auto" pools at what their model servers have loaded."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from ..._errors import NotLoadedError, PermitsError
from ..._facts import Request
from ..._ledger import PoolKey, Room
from ..._pools import Requests, Tokens, is_within, plain
from ..._recent import Recent
from ..._scheduler import Scheduler, Work
from ..._store.store import Store
from ..claims import Server
from .loaded import Capacity, Loaded, shared_by

# Short, so that a model that was loaded again with another size is followed.
FINDING_LASTS = 1.0
# Under "*" most servers will never tell, and a request must not wait long to hear that.
_SILENCE_LASTS = 60.0
_LONGEST_UNASKED_WAIT = 1.0
_UNIFIED_LASTS = 30 * 24 * 3600.0


class _Served(NamedTuple):
    """One model on one server."""

    url: str | None
    provider: str
    alias: str
    model: str
    local_only: bool

    @classmethod
    def of(cls, request: Request, local_only: bool) -> "_Served":
        model = request.served_as or request.model
        return cls(request.base_url, request.provider, request.model, model, local_only)

    def key(self, loaded: Loaded) -> str:
        return f"{self.provider}/{self.model}" if loaded.one_of_several else self.provider


class _Finding(NamedTuple):
    loaded: Loaded | None = None
    trouble: str | None = None
    stale_at: float = float("-inf")
    told_at: float = float("-inf")


class Discovery:
    def __init__(self, scheduler: Scheduler, store: Store) -> None:
        self._scheduler = scheduler
        self._store = store
        self._findings: Recent[_Served, _Finding] = Recent()
        self._probes: dict[_Served, asyncio.Task[None]] = {}
        self._followers: dict[_Served, set[Work]] = {}
        self._followed: dict[Work, _Served] = {}
        self._rooms: dict[PoolKey, Room] = {}
        # No server says whether its cache is unified. One that has overflowed is, at that size.
        self._unified = {name: size for name, size, _ in store.recall("unified", Capacity)}

    async def follow(self, work: Work, request: Request, *, local_only: bool) -> str | None:
        """Have the request's pools follow its server until it ends. Returns why they cannot."""
        served = self._followed[work] = _Served.of(request, local_only)
        self._followers.setdefault(served, set()).add(work)
        self._move_limits()
        if (probe := self._probe(served)) and not work.already_running:
            with suppress(TimeoutError):
                patience = _LONGEST_UNASKED_WAIT if local_only else None
                await asyncio.wait_for(asyncio.shield(probe), patience)
        return self._finding(served).trouble

    def server_of(self, work: Work) -> Server | None:
        if (served := self._followed.get(work)) and (loaded := self._finding(served).loaded):
            key = served.key(loaded)
            return Server(key, unified=self._unified.get(Tokens(key)) == loaded.capacity)
        return None

    def overflowed(self, work: Work) -> bool:
        """True if the server's size is known, so that a budget applies from now on."""
        if not (server := self.server_of(work)):
            return False
        if not server.unified and (loaded := self._finding(self._followed[work]).loaded):
            self._unified[Tokens(server.key)] = loaded.capacity
            self._store.keep("unified", Tokens(server.key), loaded.capacity, lasts=_UNIFIED_LASTS)
            self._store.learnt(Tokens(server.key), loaded.capacity.tokens, "an overflow")
            self._scheduler.refresh(self._followed)
        return True

    def ended(self, work: Work) -> None:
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

    def _probe(self, served: _Served) -> asyncio.Task[None] | None:
        stale = self._scheduler.clock.now() > self._finding(served).stale_at
        if stale and served not in self._probes:
            self._probes[served] = asyncio.create_task(self._ask(served))
        return self._probes.get(served)

    async def _ask(self, served: _Served) -> None:
        from .servers import discover  # keeps urllib out of the sidecar's start

        before, loaded, trouble, lasts = self._finding(served), None, None, FINDING_LASTS
        clock, told_at = self._scheduler.clock, before.told_at
        try:
            loaded = await asyncio.to_thread(discover, served.url, served.model, served.local_only)
            told_at = clock.now()
        except PermitsError as error:
            trouble = str(error)
            if served.local_only and not isinstance(error, NotLoadedError):
                # A server that answered a moment ago is only busy, so its last limits are kept.
                if clock.now() - told_at < _SILENCE_LASTS:
                    loaded = before.loaded
                else:
                    lasts = _SILENCE_LASTS
        finally:
            del self._probes[served]
        followers = list(self._followers.get(served, ()))
        pools_before = self.server_of(followers[0]) if followers else None
        self._findings[served] = _Finding(loaded, trouble, clock.now() + lasts, told_at)
        if followers and loaded != before.loaded:
            same_pools = self.server_of(followers[0]) == pools_before
            self._move_limits(refresh=[] if same_pools else followers)

    def _finding(self, served: _Served) -> _Finding:
        return self._findings.get(served, _Finding())

    def _move_limits(self, refresh: list[Work] | None = None) -> None:
        by_key: dict[str, list[Capacity]] = {}
        for served in self._followers:
            if loaded := self._finding(served).loaded:
                for key in (served.key(loaded), f"{served.provider}/{served.alias}"):
                    by_key.setdefault(key, []).append(loaded.capacity)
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
