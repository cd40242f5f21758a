"""Admits the model requests of every project, and learns from how they end."""

from collections.abc import Hashable
from typing import Protocol

from .._config.options import Options
from .._ledger import Claims
from .._outcome import Usage
from .._policy import requests
from .._policy.facts import Request
from .._policy.tokens import Estimator, thread_of
from .._recent import Recent
from .._scheduler import Scheduler, Work
from .discovery import Discovery
from .warm_up import WarmUps


class Sender(Protocol):
    """The project that a request comes from. Its options may change while the request waits."""

    options: Options

    def warn(self, message: str) -> None: ...


class ModelRequests:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._estimator = Estimator()
        self._discovery = Discovery(scheduler)
        self._warm_ups = WarmUps(scheduler)
        self._overflowed: Recent[Hashable, bool] = Recent()

    async def admit(self, work: Work, request: Request, sender: Sender) -> None:
        if request.prefix and len(request.lineage) > 1 and not work.restated:
            await self._warm_ups.wait(work, request.prefix)
        discovers = _needs_discovery(sender.options, request) and not work.outcome
        if discovers and (trouble := await self._discovery.follow(work, request)):
            sender.warn(
                f'"auto" cannot tell what {request.provider} has loaded, so it admits one'
                f" request at a time ({trouble})"
            )
        alone = thread_of(request) in self._overflowed

        def wants() -> Claims:
            prompt = self._estimator.prompt(request)
            discovered = self._discovery.is_followed(work, request)
            return requests.request_claims(
                sender.options, request, prompt=prompt, discovered=discovered, alone=alone
            )

        await self._scheduler.take(work, wants)

    def responding(self, work: Work, request: Request) -> None:
        if request.prefix:
            self._warm_ups.responding(work, request.prefix)

    def answered(self, options: Options, request: Request, usage: Usage, error: str | None) -> bool:
        """True if the request should be tried again at once, now alone."""
        self._estimator.learn(request, usage.prompt)
        if _needs_discovery(options, request):
            self._discovery.probe(request)  # this request may have made the server load its model
        thread = thread_of(request)
        if requests.is_overflow(error) and requests.entries_for(options, request):
            was_alone = thread in self._overflowed
            self._overflowed[thread] = True
            return not was_alone
        if error is None:
            self._overflowed.pop(thread, None)
        return False

    def ended(self, work: Work, request: Request) -> None:
        self._discovery.ended(work, request)


def _needs_discovery(options: Options, request: Request) -> bool:
    return any(map(requests.needs_discovery, requests.entries_for(options, request).values()))
