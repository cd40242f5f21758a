"""Admits the model requests of every project, and passes on how they end to what learns from it."""

from collections.abc import Mapping

from .._facts import Reply, Request
from .._ledger import Claims, PoolKey
from .._outcome import Meaning, Outcome, Refusal, Resend
from .._scheduler import Scheduler, Stage, Work, events
from .._scheduler.pausing import PAUSE
from .._shared.news import News
from .._shared.relay import Relay
from .._store.store import Store
from . import claims as requests
from .flight import Flight, Sender
from .hosted.buckets import Buckets
from .hosted.providers import Providers
from .hosted.quotas import MINUTE, Quotas
from .hosted.refusals import meaning_of
from .hosted.stated_wait import Caller
from .hosted.windows import Windows
from .hosted.wording import too_late
from .local.admission import LocalServers
from .places import Places
from .resends import Failures, History, Verdict, verdict_for
from .tokens import Estimator, tokens_in, usage_in
from .warm_up import WarmUps

# A request that has been sent is taken to have reached the provider within this time.
_IN_TRANSIT = 1.0
# A prompt that has waited for longer, as with an earlier sidecar, is not one that was just sent.
_JUST_SENT = 5.0
# Short waits that never end are an outage, and not a reset that is worth waiting longer for.
_WORTH_A_NOTE = 30.0


class ModelRequests:
    def __init__(self, scheduler: Scheduler, store: Store, relay: Relay) -> None:
        self._scheduler = scheduler
        self._clock = scheduler.clock
        self._store = store
        self._relay = relay
        self._flights: dict[Work, Flight] = {}
        self._failures = Failures()
        self._estimator = Estimator()
        self._places = Places(scheduler, store)
        self._warm_ups = WarmUps(scheduler)
        self._local = LocalServers(scheduler, store)
        self._quotas = Quotas(scheduler, store, relay)
        self._buckets = Buckets(scheduler, store, self._flights)
        self._windows = Windows(self._clock, store)
        self._providers = Providers(scheduler, store, relay)
        self._moved: set[Work] = set()
        scheduler.listen(self._hear)

    async def admit(self, work: Work, request: Request, sender: Sender) -> None:
        work.fresh = self._places.is_fresh(request)
        if request.prefix and len(request.lineage) > 1 and not work.already_running:
            await self._warm_ups.wait(work, request.prefix)
        if work.outcome:
            raise work.outcome.error()
        flight = self._flights[work] = self._new_flight(work, request, sender)
        work.resent = flight.history.resent
        await self._local.wait(work, request, flight.rules, sender.warn)
        if self._store.trouble and flight.rules:
            sender.warn(self._store.trouble)

        stages = await self._take_pools(work, flight)
        self._local.sent(work)
        if any(stage.claims for stage in stages):
            self._places.sent(request)
        stated = self._stated_claims(flight)
        for scope in flight.scopes:
            flight.attempts[self._providers.send(scope.pools, flight.sent(scope))] = scope
        self._buckets.sent(work, stated)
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
            self._local.answering(work)
            self._read_headers(work, flight, request.headers)
            for attempt in flight.attempts:
                self._providers.answering(attempt)
            self._report(work, flight)

    async def finish(self, work: Work, reply: Reply) -> Verdict:
        """End a request with what its provider replied, and say whether to send it again."""
        flight, usage, refusal = self._flights.get(work), usage_in(reply.usage), None
        if reply.error is not None:
            refusal = meaning_of(reply.status, reply.headers, reply.error, self._clock.wall())
        if flight:
            self._estimator.learn(flight.request, usage)
            self._read_headers(work, flight, reply.headers)
        self._local.replied(work, reply)
        self._scheduler.end([work], Outcome(usage=usage, refusal=refusal))
        if flight is None or not flight.attempts:
            return Verdict(Resend.NO)
        if refusal is None or (refusal.meaning is Meaning.FINAL and not flight.history.alone):
            return Verdict(Resend.NO)
        verdict, history = await self._judge(flight, refusal)
        self._failures.keep(flight.request, history, self._clock.now())
        return verdict

    def ended(self, work: Work, outcome: Outcome) -> None:
        """Called before the request's permits go to another, so that limits move first."""
        if (flight := self._flights.pop(work, None)) is None:
            return
        self._clock.cancel(flight.minute_ends)
        self._buckets.answered(work, {})
        now, refusal = self._clock.now(), outcome.refusal
        if flight.attempts:
            overflow = refusal is not None and refusal.meaning is Meaning.OVERFLOW
            budgeted = any(rule.options.tokens for rule in flight.rules)
            if refusal and overflow and budgeted and self._local.overflowed(work):
                # A budget of tokens is the cure, and the number of requests is not to blame.
                refusal = refusal._replace(meaning=Meaning.FINAL)
            received = min(flight.received or now, now)
            for claims in flight.quota_claims.values():
                self._quotas.settle(claims, outcome, received)
        self._providers.end(flight.caller, flight.attempts, refusal)
        self._report(work, flight, refusal)
        self._local.ended(work, outcome)

    def progress(self, work: Work) -> str | None:
        if (flight := self._flights.get(work)) is None:
            return None
        scope = flight.scope(shared=True)
        return flight.progress(scope, ended=work.outcome is not None) if scope.gates else None

    def hear(self, news: News) -> None:
        self._providers.hear(news)

    def notes(self) -> dict[str, str]:
        """What has been learnt of each pool and why, for people."""
        notes: dict[str, str] = {}
        for source in self._providers, self._windows, self._buckets, self._local:
            for pool, note in source.notes().items():
                notes[pool] = f"{notes[pool]}; {note}" if pool in notes else note
        return notes

    def forget(self, pool: str) -> None:
        self._providers.forget(pool)
        self._buckets.forget(pool)
        self._windows.forget(pool)
        self._local.forget(pool)

    def _new_flight(self, work: Work, request: Request, sender: Sender) -> Flight:
        now = self._clock.now()
        history = self._failures.take(request, now)
        is_new = not history.failures and now - work.arrived < _JUST_SENT
        caller = Caller(
            size=tokens_in(request.text) + tokens_in(request.tools),
            max_wait=requests.max_wait(sender.options, request),
            failures=history.failures,
            from_person=is_new and request.prompted and request.session == request.root,
            told_until=history.told_until,
            waited=history.waited,
        )
        account = self._providers.accounts.suffix(request)
        return Flight(request, sender, account, history, caller, is_old=work.began_unseen)

    async def _take_pools(self, work: Work, flight: Flight) -> list[Stage]:
        door, crowd = self._providers.door, flight.history.crowd

        def models() -> list[PoolKey]:
            return [scope.pools[0] for scope in flight.scopes]

        while True:
            await door.wait(work, flight.caller, models(), crowd)
            stages = await self._scheduler.take_pools(
                work,
                shared=lambda: self._claims(work, flight, shared=True),
                local=lambda: self._claims(work, flight, shared=False),
                if_queued=self._review_queues,
            )
            if work.outcome:
                raise work.outcome.error()
            if stages and door.admit(work, flight.caller, models()):
                return stages
            self._scheduler.give_back(stages)
            crowd = None

    def _review_queues(self) -> None:
        self._buckets.review()
        self._providers.review()

    def _hear(self, event: events.Event) -> None:
        """A waiter also comes to a model's pools when its options change, or a pause ends."""
        was_due = bool(self._moved)
        if isinstance(event, events.Changed) and event.work.wait and event.work in self._flights:
            self._moved.add(event.work)
        elif event == events.LimitMoved(PAUSE):
            self._moved.update(self._flights)
        if self._moved and not was_due:  # a listener must not change the scheduler itself
            self._clock.call_later(0, self._follow_moves)

    def _follow_moves(self) -> None:
        while self._moved:
            if flight := self._flights.get(work := self._moved.pop()):
                self._local.options_changed(work, flight.rules)
        self._review_queues()

    async def _judge(self, flight: Flight, refusal: Refusal) -> tuple[Verdict, History]:
        request, caller, note = flight.request, flight.caller, None
        sits_out = refusal.wait is not None and self._providers.sits_out(caller, flight.attempts)
        told_until = self._clock.now() + (refusal.wait or 0)
        attempt, others_succeed = await self._providers.judged(flight.attempts)
        resend = attempt.resend or Resend.NO
        if refusal.wait is not None:
            resend = Resend.NOW if sits_out else Resend.NO
            if not sits_out and refusal.wait > _WORTH_A_NOTE:
                note = too_late(refusal.wait, self._clock.wall(), request.provider, caller.max_wait)
        verdict, history = verdict_for(
            request, flight.history, refusal, resend, others_succeed=others_succeed
        )
        history = history._replace(crowd=attempt.crowd, told_until=told_until, waited=caller.waited)
        return verdict._replace(note=note), history

    def _claims(self, work: Work, flight: Flight, *, shared: bool) -> Claims:
        flight.quota_claims[shared] = ()
        stated = () if shared else self._buckets.known(self._stated_claims(flight))
        if not (scope := flight.scope(shared)).rules:
            return stated
        rules, gates, request = scope.rules, scope.gates, flight.request
        reserve = requests.output_reserve(flight.rules, request)
        tokens = self._estimator.prompt(request) + reserve
        server, alone = self._local.server_of(work, shared=shared), flight.history.alone
        at_once = requests.concurrency_claims(rules, gates, server, tokens=tokens, alone=alone)
        if shared and server:
            at_once = requests.naming_what_is_loaded(at_once, self._scheduler.rooms)
        # An answer may stream for longer than the minute in which its request counts.
        if flight.received is None or self._clock.now() < flight.received + MINUTE:
            flight.quota_claims[shared] = scope.place(requests.quota_claims(rules, tokens))
        return scope.place(at_once) + flight.quota_claims[shared] + stated

    def _stated_claims(self, flight: Flight) -> Claims:
        """On the quotas that headers may count down, until the request is sent."""
        scope = next((scope for scope in flight.scopes if scope.adapts), None)
        if scope is None or flight.attempts:
            return ()
        tokens = self._estimator.uncached(flight.request)
        given = requests.quota_claims(flight.rules, tokens)
        return requests.stated_quota_claims(scope.gates[0], given, max(tokens, 1))

    def _report(self, work: Work, flight: Flight, refusal: Refusal | None = None) -> None:
        for scope in flight.attempts.values():
            if scope.sharing:
                progress = flight.progress(scope, ended=work.outcome is not None, refusal=refusal)
                self._relay.report(scope.sharing, work, progress)

    def _note_receipt(self, work: Work, flight: Flight, within: float) -> None:
        received = self._clock.now() + within
        if flight.received is None or received < flight.received:
            flight.received = received
            self._clock.cancel(flight.minute_ends)
            flight.minute_ends = self._clock.call_at(
                received + MINUTE, lambda: self._scheduler.refresh([work])
            )

    def _read_headers(self, work: Work, flight: Flight, headers: Mapping[str, str]) -> None:
        self._buckets.answered(work, headers)
        if headers and flight.attempts:
            plan = flight.request.provider + flight.account
            self._windows.hear(plan, headers, flight.sender.alert)
