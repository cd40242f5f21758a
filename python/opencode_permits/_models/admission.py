"""Admits the model requests of every project, and passes on how they end to what learns from it."""

import time
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from .._config.options import Options
from .._facts import Reply, Request
from .._ledger import Claims, PoolKey
from .._outcome import Meaning, Outcome, Refusal, Resend
from .._pools import Requests, RequestsPerMinute, Shared, Sharing, TokensPerMinute
from .._recent import Recent
from .._scheduler import Alarm, Scheduler, Stage, Work
from .._shared.news import News
from .._shared.relay import Relay
from .._store.store import Store
from . import claims as requests
from .hosted.fleet import Progress
from .hosted.gate import Attempt
from .hosted.providers import Providers
from .hosted.quotas import MINUTE, Quotas
from .hosted.refusals import meaning_of
from .local.discovery import Discovery
from .places import Places
from .resends import History, Verdict, verdict_for
from .tokens import Estimator, thread_of, usage_in
from .warm_up import WarmUps

# A request that has been sent is taken to have reached the provider within this time.
_IN_TRANSIT = 1.0
# A request that comes this long after a failure is no retry of it.
_RETRY_COMES_WITHIN = 360.0


class Sender(Protocol):
    """The project that a request comes from. Its options may change while the request waits."""

    options: Options
    sharing: Sharing | None

    def warn(self, message: str) -> None: ...


class _Failed(NamedTuple):
    history: History
    at: float


class _Scope(NamedTuple):
    """The rules of a request whose pools are in one place: on this machine, or on a server."""

    rules: list[requests.Rule]
    gates: list[str]
    sharing: Sharing | None

    @property
    def adapts(self) -> bool:
        return any(rule.adapts for rule in self.rules)

    def pool(self, key: PoolKey) -> PoolKey:
        return Shared(key, self.sharing) if self.sharing else key

    def place(self, claims: Claims) -> Claims:
        return self.sharing.of(claims) if self.sharing else claims


@dataclass(eq=False)
class _Flight:
    """A request from when it queues for its model's pools until it ends."""

    request: Request
    sender: Sender
    history: History
    quota_claims: dict[bool, Claims] = field(default_factory=dict)
    """By whether they are shared."""
    attempts: dict[Attempt, _Scope] = field(default_factory=dict)
    """One for each scope that has rules, once it has been sent."""
    answered: bool = False
    received: float | None = None
    """The latest time by which the provider has had it."""
    minute_ends: Alarm | None = None

    @property
    def rules(self) -> list[requests.Rule]:
        return requests.rules_for(self.sender.options, self.request)


class ModelRequests:
    def __init__(self, scheduler: Scheduler, store: Store, relay: Relay) -> None:
        self._scheduler = scheduler
        self._clock = scheduler.clock
        self._store = store
        self._relay = relay
        self._flights: dict[Work, _Flight] = {}
        self._failures: Recent[Hashable, _Failed] = Recent()
        self._estimator = Estimator()
        self._places = Places(scheduler, store)
        self._warm_ups = WarmUps(scheduler)
        self._discovery = Discovery(scheduler, store)
        self._quotas = Quotas(scheduler, store, relay, self._flights)
        self._providers = Providers(scheduler, store, relay, self._is_first_attempt)

    async def admit(self, work: Work, request: Request, sender: Sender) -> None:
        work.fresh = self._places.is_fresh(request)
        if request.prefix and len(request.lineage) > 1 and not work.already_running:
            await self._warm_ups.wait(work, request.prefix)
        if work.outcome:
            raise work.outcome.error()
        flight = self._flights[work] = _Flight(request, sender, self._history_of(request))
        work.resent = flight.history.resent
        await self._ask_the_server(work, flight)
        if self._store.trouble and flight.rules:
            sender.warn(self._store.trouble)

        stages: list[Stage] = []
        while not stages:
            stages = await self._scheduler.take_pools(
                work,
                shared=lambda: self._claims(work, flight, shared=True),
                local=lambda: self._claims(work, flight, shared=False),
                if_queued=self._providers.review,
            )
        if any(stage.claims for stage in stages):
            self._places.sent(request)
        for scope in self._scope(flight, shared=False), self._scope(flight, shared=True):
            if pools := [scope.pool(Requests(key)) for key in scope.gates]:
                flight.attempts[self._providers.send(pools, adaptive=scope.adapts)] = scope
        self.update(work, request)

    def update(self, work: Work, request: Request) -> None:
        """The request has been sent, or its answer has begun."""
        if request.responding and request.prefix:
            self._warm_ups.responding(work, request.prefix)
        if (flight := self._flights.get(work)) is None or not flight.attempts:
            return
        if request.sent or request.responding:
            self._note_receipt(work, flight, within=0 if request.responding else _IN_TRANSIT)
        if request.responding and not flight.answered:
            flight.answered = True
            self._learn_quotas(flight, request.headers)
            for attempt in flight.attempts:
                self._providers.answering(attempt)
            self._report(work, flight)

    async def finish(self, work: Work, reply: Reply) -> Verdict:
        """End a request with what its provider replied, and say whether to send it again."""
        flight, usage, refusal = self._flights.get(work), usage_in(reply.usage), None
        if reply.error is not None:
            refusal = meaning_of(reply.status, reply.headers, reply.error, time.time())
        if flight:
            self._estimator.learn(flight.request, usage)
            if refusal and refusal.meaning is Meaning.QUOTA:
                self._learn_quotas(flight, reply.headers)
        self._scheduler.end([work], Outcome(usage=usage, refusal=refusal))
        if flight is None or not flight.attempts:
            return Verdict(Resend.NO)
        thread = thread_of(flight.request)
        if refusal is None or (refusal.meaning is Meaning.FINAL and not flight.history.alone):
            self._failures.pop(thread, None)
            return Verdict(Resend.NO)
        resend, others_succeed = await self._providers.verdict(flight.attempts)
        verdict, history = verdict_for(
            flight.request, flight.history, refusal, resend, others_succeed=others_succeed
        )
        self._failures[thread] = _Failed(history, self._clock.now())
        return verdict

    def ended(self, work: Work, outcome: Outcome) -> None:
        """Called before the request's permits go to another, so that limits move first."""
        if (flight := self._flights.pop(work, None)) is None:
            return
        self._clock.cancel(flight.minute_ends)
        if flight.attempts:
            now, refusal = self._clock.now(), outcome.refusal
            overflow = refusal is not None and refusal.meaning is Meaning.OVERFLOW
            budgeted = any(rule.options.tokens for rule in flight.rules)
            if refusal and overflow and budgeted and self._discovery.overflowed(work):
                # A budget of tokens is the cure, and the number of requests is not to blame.
                refusal = refusal._replace(meaning=Meaning.FINAL)
            received = min(flight.received or now, now)
            for claims in flight.quota_claims.values():
                self._quotas.settle(claims, outcome, received)
            for attempt in flight.attempts:
                self._providers.end(attempt, refusal)
            self._report(work, flight, refusal)
        self._discovery.ended(work)

    def progress(self, work: Work) -> str | None:
        if (flight := self._flights.get(work)) is None:
            return None
        scope = self._scope(flight, shared=True)
        return _progress(work, flight, scope) if scope.gates else None

    def hear(self, news: News) -> None:
        self._quotas.hear(news)
        self._providers.hear(news)

    def notes(self) -> dict[str, str]:
        """What has been learnt of each pool and why, for people."""
        return self._providers.notes() | self._quotas.notes() | self._discovery.notes()

    def forget(self, pool: str) -> None:
        self._providers.forget(pool)
        self._quotas.forget(pool)
        self._discovery.forget(pool)

    async def _ask_the_server(self, work: Work, flight: _Flight) -> None:
        if not (asking := [rule for rule in flight.rules if rule.asks_server]):
            return
        local_only = all(rule.catch_all for rule in asking)
        trouble = await self._discovery.follow(work, flight.request, local_only=local_only)
        if trouble and not local_only:
            flight.sender.warn(
                f'"auto" cannot tell what {flight.request.provider} has loaded, so it admits one'
                f" request at a time ({trouble})"
            )

    def _scope(self, flight: _Flight, *, shared: bool) -> _Scope:
        request, account = flight.request, ""
        rules = [rule for rule in flight.rules if (rule.options.scope == "shared") == shared]
        # Whoever shares a model says that it is one plan, so accounts are not told apart.
        if not shared and any(rule.adapts for rule in rules):
            account = self._providers.suffix(request.provider, request.account)
        gates = requests.gate_keys(rules, request, account)
        return _Scope(rules, gates, flight.sender.sharing if shared else None)

    def _claims(self, work: Work, flight: _Flight, *, shared: bool) -> Claims:
        flight.quota_claims[shared] = ()
        if not (scope := self._scope(flight, shared=shared)).rules:
            return ()
        rules, gates, request = scope.rules, scope.gates, flight.request
        reserve = requests.output_reserve(flight.rules, request)
        tokens = self._estimator.prompt(request) + reserve
        server, alone = self._discovery.server_of(work), flight.history.alone
        at_once = requests.concurrency_claims(rules, gates, server, tokens=tokens, alone=alone)
        if shared and server:
            at_once = requests.naming_what_is_loaded(at_once, self._scheduler.rooms)
        # An answer may stream for longer than the minute in which its request counts.
        if flight.received is None or self._clock.now() < flight.received + MINUTE:
            quotas = requests.quota_claims(rules, tokens)
            if scope.adapts:
                uncached = max(self._estimator.uncached(request) + reserve, 1)
                stated = requests.stated_quota_claims(gates[0], quotas, uncached)
                quotas += tuple(c for c in stated if self._quotas.may_limit(scope.pool(c.pool)))
            flight.quota_claims[shared] = scope.place(quotas)
        return scope.place(at_once) + flight.quota_claims[shared]

    def _report(self, work: Work, flight: _Flight, refusal: Refusal | None = None) -> None:
        for scope in flight.attempts.values():
            if scope.sharing:
                self._relay.report(scope.sharing, work, _progress(work, flight, scope, refusal))

    def _note_receipt(self, work: Work, flight: _Flight, within: float) -> None:
        received = self._clock.now() + within
        if flight.received is None or received < flight.received:
            flight.received = received
            self._clock.cancel(flight.minute_ends)
            flight.minute_ends = self._clock.call_at(
                received + MINUTE, lambda: self._scheduler.refresh([work])
            )

    def _learn_quotas(self, flight: _Flight, headers: Mapping[str, str]) -> None:
        for scope in flight.attempts.values():
            if headers and scope.adapts:
                pools = RequestsPerMinute(scope.gates[0]), TokensPerMinute(scope.gates[0])
                if self._quotas.learn(map(scope.pool, pools), headers):
                    self._providers.keep_accounts()

    def _history_of(self, request: Request) -> History:
        failed = self._failures.get(thread_of(request))
        is_retry = failed and self._clock.now() - failed.at < _RETRY_COMES_WITHIN
        return failed.history if failed and is_retry else History()

    def _is_first_attempt(self, work: Work) -> bool:
        return work in self._flights and not self._flights[work].history.failures


def _progress(work: Work, flight: _Flight, scope: _Scope, refusal: Refusal | None = None) -> str:
    return Progress(
        gates=scope.gates,
        adaptive=scope.adapts,
        answered=flight.answered,
        ended=work.outcome is not None,
        refusal=refusal,
    ).model_dump_json(exclude_defaults=True)
