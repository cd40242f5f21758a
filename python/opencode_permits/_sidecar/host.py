"""One opencode project on the other end of a shim: takes its facts through their pools.

Permits are always taken in the same order, which is why nothing deadlocks:

    a call:     its step, its subagent's slot, its named pools
    a request:  its subagent's slot, the warm-up of its prefix, its model's pools
"""

import time
from collections.abc import Callable
from functools import partial

from .._config.options import CONTAINER_TOOLS, SUBAGENT_TOOLS
from .._config.validate import validate
from .._errors import Code, PermitsError, RpcError
from .._ledger import Claims
from .._policy import calls, requests
from .._policy.calls import Site
from .._policy.facts import Call, Fact, Request, Subagent
from .desk import EXPIRED
from .model_requests import ModelRequests
from .peer import Peer
from .private import Admission, Attach, Begin, Finish, Notice, Plan, Update, Verdict
from .subagents import Subagents
from .watch import Watch
from .work import About, Work


class Host:
    def __init__(self, peer: Peer, models: ModelRequests) -> None:
        self.site = Site("", validate({}))
        self._peer = peer
        self._desk = peer.desk
        self._models = models
        self._ancestors: list[str] = []
        self._facts: dict[Work, Fact] = {}
        self._subagents = Subagents(peer.desk)
        self._watch = Watch(peer, self._facts, self._subagents)
        self._warned: set[str] = set()

    def attach(self, params: Attach) -> Plan:
        """Take new options. They apply to what is already running or queued, too."""
        self._warned.clear()
        try:
            options, accepted = validate(params.options), True
        except PermitsError as error:
            if params.last_valid is None:
                message = f"fix the plugin's options in opencode.json: {error}"
                raise RpcError(Code.BAD_OPTIONS, message) from None
            options, accepted = validate(params.last_valid), False
            self.warn(f"keeping the last valid options, because {error}")
        self.site = Site(params.project, options)
        self._ancestors = params.ancestors
        for work in self._facts:
            work.ttl = options.lease.ttl_ms / 1000
            self._desk.renew(work)
        self._desk.refresh(self._facts)
        self._desk.dispatch()
        return Plan(
            accepted=accepted,
            ttl_ms=options.lease.ttl_ms,
            commands=any(pool.commands for pool in options.pools.values()),
            subagents=options.subagent is not None,
            models=list(options.models),
            precache=options.precache is not None,
            align_tools=options.precache is not None and options.precache.align_tools,
        )

    async def begin(self, params: Begin) -> Admission:
        work, fact = self._open(params), params.fact
        with self._desk.admitting(work):
            match fact:
                case Call():
                    await self._admit_call(work, fact)
                case Request():
                    await self._admit_request(work, fact)
                    return Admission(silence_ms=requests.silence_ms(fact))
                case Subagent():
                    self._subagents.add(
                        work, fact.lineage, lambda: calls.subagent_claims(self.site, fact)
                    )
        return Admission()

    def update(self, params: Update) -> None:
        work, fact = self._peer.works.get(params.id), params.fact
        if work is None or work not in self._facts or fact.kind != self._facts[work].kind:
            return
        self._facts[work] = fact
        if isinstance(fact, Call) and fact.shell:
            self._subagents.stop(fact.session, work)
        if isinstance(fact, Request) and fact.responding:
            self._models.responding(work, fact)
        self._desk.refresh([work])
        self._desk.dispatch()

    def finish(self, params: Finish) -> Verdict:
        work = self._peer.works.get(params.id)
        fact = self._facts.get(work) if work else None
        retry = isinstance(fact, Request) and self._models.finish(self.site, fact, params.outcome)
        self._peer.release(params.id)
        return Verdict(retry=retry)

    def warn(self, message: str) -> None:
        """Each warning is given once for each set of options."""
        if message not in self._warned:
            self._warned.add(message)
            self._desk.history.warned(message)
            self._peer.notify("_host.notice", Notice(message=message, warning=True))

    def _open(self, params: Begin) -> Work:
        options = self.site.options
        work: Work = Work(
            params.id,
            describe=lambda: self._about(self._facts.get(work, params.fact)),
            ticket=params.ticket,
            ttl=options.lease.ttl_ms / 1000,
            on_end=self._ended,
            timeout=options.queue.timeout_ms / 1000 or None,
            restated=params.held,
            ancestors=self._ancestors,
        )
        self._peer.open(work)
        # A waiter that is restated has already spent part of its timeout.
        work.arrived -= max(time.time() - params.ticket / 1000, 0)
        self._facts[work] = params.fact
        self._watch.start()
        return work

    async def _admit_call(self, work: Work, call: Call) -> None:
        def claims(policy: Callable[[Site, Call], Claims]) -> Claims:
            latest = self._facts.get(work)
            return policy(self.site, latest if isinstance(latest, Call) else call)

        await self._desk.take(work, partial(claims, calls.step_claims))
        if call.tool in SUBAGENT_TOOLS and not call.background:
            self._subagents.start_child(call.session, work)
            self._desk.dispatch()
        if call.tool in CONTAINER_TOOLS:
            return
        while True:
            if not call.shell:
                await self._subagents.start_work(call.session, work)
            permit = await self._desk.take(work, partial(claims, calls.pool_claims))
            if call.shell or self._subagents.has_slot(call.session):
                return
            # It made way while it waited. Keeping the pools now would reverse the order.
            self._desk.drop(permit)
            self._desk.dispatch()

    async def _admit_request(self, work: Work, request: Request) -> None:
        if request.purpose != "title":
            await self._subagents.start_work(request.session, work)
        await self._models.admit(work, request, lambda: self.site, self.warn)

    def _ended(self, work: Work) -> None:
        self._peer.forget(work)
        self._subagents.stop(self._facts.pop(work).session, work)
        if work.ending is EXPIRED:
            # The shim renews all its work at once, so the host is frozen. Left in line, each
            # of its waiters would be granted in turn and waste a TTL. It restates when it wakes.
            self._peer.hang_up()
            self._peer.close("TTL passed")

    def _about(self, fact: Fact) -> About:
        about = partial(About, session=fact.session, project=self.site.project)
        match fact:
            case Subagent():
                return about(f"subagent …{fact.session[-6:]}", tool="subagent")
            case Request():
                return about(f"{fact.purpose} request to {fact.model}"[:200], tool="model request")
            case Call():
                note = "permission prompt" if fact.prompting else None
                note = f"background shell {fact.shell}" if fact.shell else note
                label = calls.matched_command(self.site, fact) or fact.tool
                return about(label[:200], tool=fact.tool[:200], note=note)
