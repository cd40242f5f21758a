"""A folder that opencode runs in, with its options: takes its facts through their stages."""

from collections.abc import Sequence

from .._config.options import CONTAINER_TOOLS, SUBAGENT_TOOLS, Options
from .._config.validate import validate
from .._errors import Code, PermitsError, RpcError
from .._ledger import Claims
from .._outcome import LAPSED, Outcome, Resend
from .._policy import calls
from .._policy.facts import Call, Fact, Reply, Request, Subagent
from .._policy.pools import Sharing
from .._policy.resends import Verdict
from .._scheduler import About, Priority, Work
from .background_shells import BackgroundShells
from .client import Client
from .machine import MachinePools, Name
from .model_requests import ModelRequests
from .shared import SharedPools, take_shared
from .subagents import Subagents


class Project:
    silent = False  # a frozen shim is hung up on instead, since it restates when it wakes

    def __init__(
        self, client: Client, models: ModelRequests, machine: MachinePools, shared: SharedPools
    ) -> None:
        self.folder = ""
        self.options = Options()
        self.sharing: Sharing | None = None
        self._client = client
        self._shared = shared
        self._scheduler = client.scheduler
        self._models = models
        self._machine = machine
        self._repository: str | None = None
        self._ancestors: Sequence[str] = ()
        self._facts: dict[Work, Fact] = {}
        self._subagents = Subagents(client.scheduler)
        self._shells = BackgroundShells(client.scheduler, self._facts)
        self._warned: set[str] = set()

    def configure(
        self,
        folder: str,
        options: object,
        last_valid: object,
        ancestors: Sequence[str],
        shared_url: str | None,
    ) -> bool:
        """Options apply to what is running or queued too. False if `last_valid` had to be kept."""
        self._warned.clear()
        try:
            self.options, accepted = validate(options), True
        except PermitsError as error:
            if last_valid is None:
                message = f"fix the plugin's options in opencode.json: {error}"
                raise RpcError(Code.BAD_OPTIONS, message) from None
            self.options, accepted = validate(last_valid), False
            self.warn(f"keeping the last valid options, because {error}")
        self.folder, self._ancestors = folder, ancestors
        self.sharing = self._shared.terms(self.options, shared_url)
        for work, fact in self._facts.items():
            work.about, work.ttl, work.timeout = self._about(fact), self._ttl, self._timeout
            work.priority = self._priority
        self._machine.configure(self, self.options.machine)
        for work in list(self._facts):
            self._track(work)
        self._scheduler.renew(self._facts)
        self._scheduler.refresh(self._facts)
        return accepted

    async def find_repository(self) -> None:
        """Call after `configure`. What commands cost is learnt for the whole repository."""
        if self.options.machine.is_on and self._repository is None:
            self._repository = await self._machine.repository_of(self.folder)

    def close(self) -> None:
        self._machine.configure(self, None)

    async def begin(self, id: str, fact: Fact, *, ticket: float, held: bool, waited: float) -> None:
        """Returns when the work may start. `waited` is the time it spent with earlier sidecars."""
        about = self._about(fact)
        work = Work(id, self, about, ticket, self._ttl, self._timeout, held, self._ancestors)
        work.priority = self._priority
        self._client.add(work)
        self._facts[work] = fact
        with self._scheduler.admitting(work, waited=waited):
            match fact:
                case Call():
                    await self._admit_call(work, fact)
                case Request():
                    await self._admit_request(work, fact)
                case Subagent():
                    self._admit_subagent(work, fact)

    def update(self, id: str, fact: Fact) -> None:
        work = self._client.works.get(id)
        if work is None or work not in self._facts or fact.kind != self._facts[work].kind:
            return
        self._facts[work], work.about = fact, self._about(fact)
        self._track(work)
        self._scheduler.refresh([work])
        if isinstance(fact, Call) and fact.shell:
            self._subagents.stop(fact.session, work)
            self._shells.watch()
        if isinstance(fact, Request):
            self._models.update(work, fact)

    async def finish(self, id: str, reply: Reply) -> Verdict:
        """End a model request, and say whether to send it again."""
        if work := self._client.works.get(id):
            return await self._models.finish(work, reply)
        return Verdict(Resend.NO)

    def warn(self, message: str) -> None:
        """Each warning is given once for each set of options."""
        if message not in self._warned:
            self._warned.add(message)
            self._client.peer.warn(message)

    def ended(self, work: Work, outcome: Outcome) -> None:
        self._client.ended(work, outcome)
        fact = self._facts.pop(work)
        self._subagents.stop(fact.session, work)
        self._machine.ended(work)
        if isinstance(fact, Request):
            self._models.ended(work, outcome)
        if outcome is LAPSED:
            # The shim renews all its work at once, so opencode is frozen. Left queued, each of
            # its waiters would be granted in turn and waste a TTL. It restates when it wakes.
            self._client.peer.hang_up()
            self._client.close(Outcome(reclaimed=LAPSED.reclaimed))

    async def _admit_call(self, work: Work, call: Call) -> None:
        def latest() -> Call:
            fact = self._facts.get(work)
            return fact if isinstance(fact, Call) else call

        def shared_claims() -> Claims:
            if self.sharing is None:
                return ()
            claims = calls.pool_claims(self.options, self.folder, latest(), shared=True)
            return self.sharing.of(claims)

        def local_claims() -> Claims:
            named = calls.pool_claims(self.options, self.folder, latest())
            return named + self._machine.claims(work)

        await self._scheduler.take(work, lambda: calls.step_claims(self.options, latest()))
        if call.tool in SUBAGENT_TOOLS and not call.background:
            self._subagents.start_child(call.session, work)
        if call.tool in CONTAINER_TOOLS:
            return
        if call.shell:
            self._shells.watch()
        while True:
            if not call.shell:
                await self._subagents.take_slot(call.session, work)
            shared, wants = await take_shared(
                self._scheduler, work, shared=shared_claims, local=local_claims
            )
            self._track(work)
            pools = self._scheduler.ask(work, wants, held=work.restated)
            waits = pools.waiting
            await self._scheduler.wait(work, pools)
            may_start = not waits or await self._shared.may_start(shared or pools)
            if may_start and (call.shell or self._subagents.has_slot(call.session)):
                self._machine.started(work)
                return
            # While this call waited, its shared permits went stale, or its subagent's slot was
            # taken back to end a deadlock. To wait for either with the pools in hand would be the
            # wrong order, so start again.
            self._scheduler.drop(pools)
            if shared:
                self._scheduler.drop(shared)

    def _track(self, work: Work) -> None:
        if isinstance(call := self._facts.get(work), Call):
            kind = calls.kind_of_command(self.options, call)
            name = Name(kind, self._repository or self.folder) if kind else None
            self._machine.track(work, call, name, self.options.machine, self.warn)

    async def _admit_request(self, work: Work, request: Request) -> None:
        if request.purpose != "title":
            await self._subagents.take_slot(request.session, work)
        await self._models.admit(work, request, self)

    def _admit_subagent(self, work: Work, subagent: Subagent) -> None:
        """It takes no slot yet: its first request or call does."""
        self._subagents.add(
            work,
            subagent.lineage,
            lambda: calls.subagent_claims(self.options, self.folder, subagent, self.sharing),
        )

    @property
    def _ttl(self) -> float:
        return self.options.lease.ttl_ms / 1000

    @property
    def _timeout(self) -> float | None:
        return self.options.queue.timeout_ms / 1000 or None

    @property
    def _priority(self) -> Priority | None:
        """Unless the option is given, the agent has the priority of the turn that it runs under."""
        given = "priority" in self.options.model_fields_set
        return Priority.named(self.options.priority) if given else None

    def _about(self, fact: Fact) -> About:
        note = None
        match fact:
            case Subagent():
                label, tool = f"subagent …{fact.session[-6:]}", "subagent"
            case Request():
                label, tool = f"{fact.purpose} request to {fact.model}", "model request"
            case Call():
                label, tool = calls.label(self.options, fact), fact.tool
                note = "permission prompt" if fact.prompting else None
                note = f"background shell {fact.shell}" if fact.shell else note
        where = fact.session, fact.root, self.folder
        return About(label[:200], tool[:200], *where, note, fact.title)
