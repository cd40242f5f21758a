"""One attempt at a model request, from when it is first asked for until it ends."""

from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple, Protocol

from .._config.options import Options
from .._facts import Request
from .._ledger import Claims, PoolKey
from .._outcome import Refusal
from .._pools import Requests, Shared, Sharing
from .._scheduler import Alarm
from .claims import Rule, gate_keys, rules_for
from .hosted.fleet import Progress
from .hosted.gate import Attempt, Sent
from .hosted.stated_wait import Caller
from .resends import History


class Sender(Protocol):
    """The project that a request comes from. Its options may change while the request waits."""

    options: Options
    sharing: Sharing | None

    def warn(self, message: str) -> None: ...

    def alert(self, message: str) -> None: ...


class Scope(NamedTuple):
    """The rules of a request whose pools are in one place: on this machine, or on a server."""

    rules: list[Rule]
    gates: list[str]
    sharing: Sharing | None

    @property
    def adapts(self) -> bool:
        return any(rule.adapts for rule in self.rules)

    @property
    def pools(self) -> list[PoolKey]:
        """Those of its gates, the model's first."""
        pools: list[PoolKey] = [Requests(key) for key in self.gates]
        return [Shared(pool, self.sharing) for pool in pools] if self.sharing else pools

    def place(self, claims: Claims) -> Claims:
        return self.sharing.of(claims) if self.sharing else claims


@dataclass(eq=False)
class Flight:
    request: Request
    sender: Sender
    account: str
    """What its account and address add to its pools' names."""
    history: History
    caller: Caller
    is_old: bool
    """It was sent under an earlier sidecar."""
    quota_claims: dict[bool, Claims] = field(default_factory=dict)
    """By whether they are shared."""
    attempts: dict[Attempt, Scope] = field(default_factory=dict)
    """One for each scope, once it has been sent."""
    answered: bool = False
    received: float | None = None
    """The latest time by which the provider has had it."""
    minute_ends: Alarm | None = None

    @property
    def rules(self) -> list[Rule]:
        return rules_for(self.sender.options, self.request)

    @property
    def scopes(self) -> list[Scope]:
        return [scope for scope in map(self.scope, (False, True)) if scope.rules]

    def scope(self, shared: bool) -> Scope:
        rules = [rule for rule in self.rules if (rule.options.scope == "shared") == shared]
        # Whoever shares a model says that it is one plan, so accounts are not told apart.
        gates = gate_keys(rules, self.request, "" if shared else self.account)
        return Scope(rules, gates, self.sender.sharing if shared else None)

    def sent(self, scope: Scope) -> Sent:
        # Other machines are told this, and need only to tell sessions apart.
        who = sha256(self.request.session.encode(errors="replace")).hexdigest()[:8]
        return Sent(scope.adapts, who, self.caller.size, self.history.failures, self.is_old)

    def progress(self, scope: Scope, *, ended: bool, refusal: Refusal | None = None) -> str:
        """For the other machines that share its pools."""
        return Progress(
            gates=scope.gates,
            sent=self.sent(scope),
            answered=self.answered,
            ended=ended,
            refusal=refusal,
        ).model_dump_json(exclude_defaults=True)
