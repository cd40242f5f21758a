"""A folder that opencode runs in, with its options: hands each fact to its feature."""

from collections.abc import Sequence
from functools import partial

from .._calls.admission import Calls
from .._calls.claims import matched_command, pool_claims
from .._config.options import Options
from .._config.validate import validate
from .._errors import Code, PermitsError, RpcError
from .._facts import Call, Fact, Reply, Request, Subagent
from .._history.wait_note import wait_note
from .._history.waits import Waits
from .._machine.admission import MachinePools, identify
from .._machine.names import Identity
from .._machine.system import total_memory
from .._models.admission import ModelRequests
from .._models.resends import Verdict
from .._outcome import LAPSED, Outcome, Resend
from .._pools import Sharing
from .._scheduler import About, Priority, Stage, Work
from .._shared.pools import SharedPools
from .client import Client


class Project:
    silent = False  # a frozen shim is hung up on instead, since it resends when it wakes

    def __init__(
        self,
        client: Client,
        models: ModelRequests,
        machine: MachinePools,
        shared: SharedPools,
        waits: Waits,
    ) -> None:
        self.folder = self.repository = self.path = ""
        self.pid: int | None = None
        self.options = Options(auto=False)
        self.sharing: Sharing | None = None
        self._client = client
        self._shared = shared
        self._scheduler = client.scheduler
        self._models = models
        self._machine = machine
        self._waits = waits
        self._knows_repository = False
        self._ancestors: Sequence[str] = ()
        self.facts: dict[Work, Fact] = {}
        self._identities: dict[Work, Identity] = {}
        self._calls = Calls(client.scheduler, self)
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
            self.options, accepted = validate(options).on(total_memory), True
        except PermitsError as error:
            if last_valid is None:
                message = f"fix the plugin's options in opencode.json: {error}"
                raise RpcError(Code.BAD_OPTIONS, message) from None
            self.options, accepted = validate(last_valid).on(total_memory), False
            self.warn(f"keeping the last valid options, because {error}")
        self.folder, self._ancestors = folder, ancestors
        self.sharing = self._shared.terms(self.options, shared_url)
        for work, fact in self.facts.items():
            self._describe(work, fact)
            work.ttl, work.timeout, work.priority = self._ttl, self._timeout, self._priority
        self.repository = self.repository or folder
        self._machine.open(self)
        for work, fact in list(self.facts.items()):
            if isinstance(fact, Call):
                self._machine.update(work, fact, self._identities[work], self)
        self._scheduler.renew(self.facts)
        self._scheduler.refresh(self.facts)
        return accepted

    async def find_repository(self) -> None:
        """Call after `configure`. What commands cost is learnt for the whole repository."""
        if self.options.machine.is_on and not self._knows_repository:
            self.repository = await self._machine.repository_of(self.folder)
            self._knows_repository = True

    def close(self) -> None:
        self._machine.close(self)

    async def begin(
        self, id: str, fact: Fact, *, ticket: float, held: bool, waited: float
    ) -> str | None:
        """Returns when the work may start, with a note for the model if that took long.

        `waited` is the time it spent with earlier sidecars. A request's note is of the wait for its
        subagent's slot.
        """
        work = Work(id, self, About(""), ticket, self._ttl, self._timeout, held, self._ancestors)
        work.priority = self._priority
        self._client.add(work)
        self._describe(work, fact)
        # After a permission prompt, a command asks for its pools again under its call's ticket.
        if isinstance(fact, Call) and fact.inner and fact.command and self._has_allowed(ticket):
            self._scheduler.allow(work)
        now, note = self._scheduler.clock.now, None
        began = now() - waited
        with self._scheduler.admitting(work, waited=waited), self._waits.following(work) as charged:
            match fact:
                case Call():
                    await self._calls.admit(work, fact)
                    note = wait_note(now() - began, charged)
                    if isinstance(latest := self.facts.get(work), Call):
                        self._machine.started(work, latest, self)
                case Request():
                    if fact.purpose != "title":
                        await self._calls.subagents.take_slot(fact.session, work)
                        note = wait_note(now() - began, charged) if charged else None
                    await self._models.admit(work, fact, self)
                case Subagent():
                    self._calls.add_subagent(work, fact)
        return None if held else note

    def update(self, id: str, fact: Fact) -> None:
        work = self._client.works.get(id)
        if work is None or work not in self.facts or fact.kind != self.facts[work].kind:
            return
        self._describe(work, fact)
        if isinstance(fact, Call):
            self._machine.update(work, fact, self._identities[work], self)
        self._scheduler.refresh([work])
        if isinstance(fact, Call):
            self._calls.update(work, fact)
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

    def alert(self, message: str) -> None:
        self._client.peer.warn(message)

    def note(self, session: str, id: str, text: str) -> None:
        self._client.peer.note(session, id, text)

    def ended(self, work: Work, outcome: Outcome) -> None:
        self._client.ended(work, outcome)
        fact = self.facts.pop(work)
        self._identities.pop(work, None)
        self._calls.subagents.stop(fact.session, work)
        self._machine.ended(work)
        if isinstance(fact, Request):
            self._models.ended(work, outcome)
        if outcome is LAPSED:
            # The shim renews all its work at once, so opencode is frozen. Left queued, each of
            # its waiters would be granted in turn and waste a TTL. It resends when it wakes.
            self._client.peer.hang_up()
            self._client.close(Outcome(reclaimed=LAPSED.reclaimed))

    def is_light(self, work: Work) -> bool:
        """Whether it is a call that takes no named pool, and no memory or cores to speak of."""
        if not isinstance(call := self.facts.get(work), Call):
            return False
        named = (pool_claims(self.options, self.folder, call, shared=s) for s in (False, True))
        return not any(named) and self._machine.is_light(call, self._identities[work], self)

    async def take_machine(self, work: Work) -> Stage | None:
        if not isinstance(call := self.facts.get(work), Call):
            return None
        return await self._machine.admit(work, call, self._identities[work], self)

    def _has_allowed(self, ticket: float) -> bool:
        return any(work.allowed and work.ticket == ticket for work in self.facts)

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

    def _describe(self, work: Work, fact: Fact) -> None:
        """Call again whenever the fact or the options change."""
        self.facts[work], note = fact, None
        match fact:
            case Subagent():
                label, tool = f"subagent …{fact.session[-6:]}", "subagent"
            case Request():
                label, tool = f"{fact.purpose} request to {fact.model}", "model request"
            case Call():
                matched = matched_command(self.options, fact)
                identity = self._identities[work] = identify(fact, self)
                work.timing = partial(self._machine.timing, work, identity, self)
                tool = fact.tool
                label = matched or (fact.command and identity.kind) or tool
                note = "permission prompt" if fact.prompting else None
                note = f"background shell {fact.shell}" if fact.shell else note
        where = fact.session, fact.root, self.folder
        work.about = About(label[:200], tool[:200], *where, note, fact.title)
