"""Keeps the own limits of "auto" pools at what their model servers have loaded."""

import asyncio
from typing import NamedTuple

from .._errors import PermitsError
from .._ledger import PoolKey
from .._limits.loaded import Capacity, shared_by
from .._policy.facts import Request
from .._policy.pools import Requests, Tokens
from .._policy.requests import model_keys
from .._recent import Recent
from .._scheduler import Scheduler, Work

# Short, so that a model that was loaded again with another size is followed.
FINDING_LASTS = 1.0


class _Served(NamedTuple):
    """One model on one server."""

    url: str | None
    provider: str
    model: str

    @classmethod
    def of(cls, request: Request) -> "_Served":
        return cls(request.base_url, request.provider, request.model)


class _Finding(NamedTuple):
    capacity: Capacity | None = None
    trouble: str | None = None
    at: float = float("-inf")


class Discovery:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._findings: Recent[_Served, _Finding] = Recent()
        self._probes: dict[_Served, asyncio.Task[None]] = {}
        self._followers: dict[_Served, set[Work]] = {}

    async def follow(self, work: Work, request: Request) -> str | None:
        """Have the request's pools follow its server until it ends. Returns why they cannot."""
        served = _Served.of(request)
        self._followers.setdefault(served, set()).add(work)
        self._move_limits()
        if (probe := self.probe(request)) and not work.restated:
            await asyncio.shield(probe)
        return self._finding(served).trouble

    def is_followed(self, work: Work, request: Request) -> bool:
        served = _Served.of(request)
        return work in self._followers.get(served, ()) and bool(self._finding(served).capacity)

    def ended(self, work: Work, request: Request) -> None:
        served = _Served.of(request)
        if (followers := self._followers.get(served)) is not None:
            followers.discard(work)
            if not followers:
                del self._followers[served]
                self._move_limits()

    def probe(self, request: Request) -> asyncio.Task[None] | None:
        """Ask the server, unless it has just answered."""
        served = _Served.of(request)
        stale = self._scheduler.clock.now() - self._finding(served).at > FINDING_LASTS
        if stale and served not in self._probes:
            self._probes[served] = asyncio.create_task(self._ask(served))
        return self._probes.get(served)

    async def _ask(self, served: _Served) -> None:
        from .._sources.model_servers import discover  # keeps urllib out of the sidecar's start

        capacity = trouble = None
        try:
            capacity = await asyncio.to_thread(discover, served.url, served.model)
        except PermitsError as error:
            trouble = str(error)
        finally:
            del self._probes[served]
        was_known = self._finding(served).capacity is not None
        self._findings[served] = _Finding(capacity, trouble, self._scheduler.clock.now())
        # Limits move before requests start to follow them, and after requests have stopped. In
        # the other order, some would be granted under a limit that was not meant for them.
        if capacity:
            self._move_limits()
        if was_known != (capacity is not None):
            self._scheduler.refresh(self._followers.get(served, ()))
            self._move_limits()

    def _finding(self, served: _Served) -> _Finding:
        return self._findings.get(served, _Finding())

    def _move_limits(self) -> None:
        loaded: dict[str, list[Capacity]] = {}
        for served in self._followers:
            if capacity := self._finding(served).capacity:
                for key in model_keys(served.provider, served.model):
                    loaded.setdefault(key, []).append(capacity)
        limits: dict[PoolKey, int] = {}
        for key, capacities in loaded.items():
            limits[Tokens(key)], limits[Requests(key)] = shared_by(capacities)
        self._scheduler.set_limits(limits)
