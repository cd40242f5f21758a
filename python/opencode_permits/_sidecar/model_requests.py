"""Admits model requests for every host, and learns from how they end."""

import asyncio
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakSet

from .._errors import PermitsError, RpcError
from .._ledger import Claim, Claims
from .._policy import requests
from .._policy.calls import Site
from .._policy.facts import Outcome, Request
from .._policy.requests import Capacity
from .._policy.tokens import Estimator, Usage, remember, thread_of
from .desk import Desk
from .work import Work

PROBE_LASTS = 1.0
WARM_UP_WAIT = 15.0
# Providers keep a prefix for at least five minutes after its last use.
PREFIX_STAYS_WARM = 240.0


class _Server(NamedTuple):
    url: str | None
    model: str


class _Finding(NamedTuple):
    capacity: Capacity | None
    trouble: str | None
    at: float


class ModelRequests:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._estimator = Estimator()
        self._overflowed: dict[Hashable, bool] = {}
        self._warmed: dict[Hashable, float] = {}
        self._findings: dict[Hashable, _Finding] = {}
        self._probes: dict[_Server, asyncio.Task[None]] = {}
        self._discovering: WeakSet[Work] = WeakSet()

    async def admit(
        self, work: Work, request: Request, site: Callable[[], Site], warn: Callable[[str], None]
    ) -> None:
        if len(request.lineage) > 1 and not work.restated:
            await self._await_warm_prefix(work, request)
        if _needs_discovery(site(), request):
            self._discovering.add(work)
            probe = self._probe(request)
            if probe and not work.restated:
                await asyncio.shield(probe)
            finding = self._findings.get(_server(request))
            if finding and finding.trouble:
                warn(
                    f'"auto" cannot tell what {request.provider} has loaded, so it admits one'
                    f" request at a time ({finding.trouble})"
                )
        alone = thread_of(request) in self._overflowed

        def wants() -> Claims:
            finding = self._findings.get(_server(request))
            capacity = finding.capacity if finding else None
            prompt = self._estimator.prompt(request)
            return requests.request_claims(
                site().options, request, prompt=prompt, capacity=capacity, alone=alone
            )

        await self._desk.take(work, wants)

    def responding(self, work: Work, request: Request) -> None:
        """The provider has read the prompt, so it can serve the same prefix from its cache."""
        if request.prefix:
            remember(self._warmed, request.prefix, self._desk.clock.now())
            for permit in list(work.permits):
                if permit.wanted == _warm_up(request):
                    self._desk.drop(permit)

    def finish(self, site: Site, request: Request, outcome: Outcome) -> bool:
        """True if the request should be tried again at once, now alone."""
        usage = Usage.of(outcome.usage)
        self._estimator.learn(request, usage.prompt)
        if usage.prompt and site.options.precache:
            self._desk.history.answered(site.project, usage)
        if _needs_discovery(site, request):
            self._probe(request)  # this request may be what made the server load its model
        if requests.is_overflow(outcome.error) and requests.entries_for(site.options, request):
            was_alone = thread_of(request) in self._overflowed
            remember(self._overflowed, thread_of(request), True)
            return not was_alone
        if outcome.error is None:
            self._overflowed.pop(thread_of(request), None)
        return False

    async def _await_warm_prefix(self, work: Work, request: Request) -> None:
        """Of siblings on a cold prefix, the first keeps this permit until its response begins."""
        if not request.prefix or self._is_warm(request.prefix):
            return
        work.raise_if_ended()
        permit = self._desk.ask(work, lambda: _warm_up(request), timeout=WARM_UP_WAIT, held=False)
        self._desk.dispatch()
        began = self._desk.clock.now()
        with suppress(RpcError):  # a miss costs less than a longer wait
            await work.wait_for(permit)
        work.arrived += self._desk.clock.now() - began  # so it is no part of queue.timeoutMs
        if self._is_warm(request.prefix):
            self._desk.drop(permit)
            self._desk.dispatch()

    def _is_warm(self, prefix: str) -> bool:
        since = self._warmed.get(prefix)
        return since is not None and self._desk.clock.now() - since < PREFIX_STAYS_WARM

    def _probe(self, request: Request) -> asyncio.Task[None] | None:
        server = _server(request)
        finding = self._findings.get(server)
        stale = finding is None or self._desk.clock.now() - finding.at > PROBE_LASTS
        if stale and server not in self._probes:
            self._probes[server] = asyncio.create_task(self._discover(server))
        return self._probes.get(server)

    async def _discover(self, server: _Server) -> None:
        from .._discovery import discover  # keeps urllib out of the sidecar's start

        capacity = trouble = None
        try:
            capacity = await asyncio.to_thread(discover, *server)
        except PermitsError as error:
            trouble = str(error)
        finally:
            del self._probes[server]
        before = self._findings.get(server)
        remember(self._findings, server, _Finding(capacity, trouble, self._desk.clock.now()))
        if before is None or before.capacity != capacity:
            self._desk.refresh(self._discovering)
            self._desk.dispatch()


def _server(request: Request) -> _Server:
    return _Server(request.base_url, request.model)


def _warm_up(request: Request) -> Claims:
    return (Claim(f"warm-up:{request.prefix}", 1),)


def _needs_discovery(site: Site, request: Request) -> bool:
    return any(map(requests.needs_discovery, requests.entries_for(site.options, request).values()))
