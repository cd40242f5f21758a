"""The kinds of pool. Their names are public, and stored in overrides: docs/cli.md lists them."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self

from ._config.options import Scope
from ._config.shared import Address
from ._ledger import Claims, PoolKey


def _sharers(scope: Scope, project: str, root: str) -> str:
    return {"project": f"project:{project}", "session": root, "shared": "slots"}.get(scope, scope)


class Named(PoolKey):
    """An entry of `pools`, or a pool that a client names. The two are shared by name."""

    __slots__ = ()

    @classmethod
    def scoped(cls, name: str, scope: Scope, project: str, root: str) -> Self:
        plain = scope in ("machine", "shared")
        return cls(name if plain else f"pool:{name}:{_sharers(scope, project, root)}")


class Sharing(NamedTuple):
    """The terms on which one project or process uses shared pools."""

    address: Address
    prefix: str
    """Starts the pools' names on this machine, which may use several servers and namespaces."""
    allow: bool
    """Work starts all the same while the server cannot be asked."""
    ttl: float | None
    """How long this machine keeps the permits if it falls silent. None is the work's own TTL."""

    def of(self, claims: Claims) -> Claims:
        return tuple(claim._replace(pool=Shared(claim.pool, self)) for claim in claims)


class Shared(PoolKey):
    """A pool of any kind that machines share. The server knows it by the name `plain`."""

    shared = True
    plain: PoolKey
    sharing: Sharing

    def __new__(cls, plain: PoolKey, sharing: Sharing) -> Self:
        key = super().__new__(cls, sharing.prefix + plain)
        key.plain, key.sharing = plain, sharing
        return key


def plain(pool: PoolKey) -> PoolKey:
    return pool.plain if isinstance(pool, Shared) else pool


def sharing_of(claims: Claims) -> Sharing:
    """One work's shared claims all have the same terms. It must have some."""
    return next(claim.pool.sharing for claim in claims if isinstance(claim.pool, Shared))


class Prefixed(PoolKey):
    """Its name is its `kind` and then what it is made for, such as a session or a model."""

    __slots__ = ()
    kind: str
    is_numerous = False
    """There is one for each session or command, so people are shown only the kind."""

    def __new__(cls, subject: str) -> Self:
        return super().__new__(cls, f"{cls.kind}:{subject}")

    @property
    def short_name(self) -> str:
        return self.kind if self.is_numerous else self


class Step(Prefixed):
    """The tool calls of one step. A session runs one step at a time, so it stands for the step."""

    __slots__ = ()
    kind, is_numerous = "step", True
    descendants_go_first = False


class SubagentSlots(PoolKey):
    __slots__ = ()

    def __new__(cls, scope: Scope, project: str, root: str) -> Self:
        return super().__new__(cls, f"subagent:{_sharers(scope, project, root)}")


class WarmUp(Prefixed):
    """Held by the first request with a prefix that the provider has not cached."""

    __slots__ = ()
    kind = "warm-up"


class LocalTurn(Prefixed):
    """Closed while requests wait in the line of a local model server."""

    __slots__ = ()
    kind = "server"
    gives_way = True


class Requests(Prefixed):
    __slots__ = ()
    kind = "requests"


class Closed(Prefixed):
    """Where requests sit out a wait that their provider has stated. It never has room."""

    __slots__ = ()
    kind, gives_way = "closed", True


class Retry(Closed):
    """Where a refused request waits for one of those to end that it was refused beside."""

    __slots__ = ()
    kind = "retry"


class Tokens(Prefixed):
    __slots__ = ()
    kind = "tokens"


class RequestsPerMinute(Prefixed):
    __slots__ = ()
    kind = "requests-per-minute"


class TokensPerMinute(Prefixed):
    __slots__ = ()
    kind = "tokens-per-minute"


class Turns(PoolKey):
    __slots__ = ()
    descendants_go_first = False


TURNS = Turns("turn:machine")


class MachinePool(PoolKey):
    """Memory or cores. Its holders weigh what they use, and what else uses it is `spent`."""

    __slots__ = ()
    descendants_go_first = False
    lends = False
    gives_way = True


class Megabytes(MachinePool):
    __slots__ = ()
    unit = "MB"

    def figure(self, permits: int) -> str:
        return f"{permits:,}"


class Budget(Megabytes):
    __slots__ = ()
    spent_by = "other commands"


class FreeMemory(Megabytes):
    __slots__ = ()
    spent_by = "other programs"


class Cores(MachinePool):
    """A permit is a hundredth of a core."""

    __slots__ = ()
    spent_by = Budget.spent_by
    unit = "cores"

    def figure(self, permits: int) -> str:
        return f"{permits / 100:g}"


BUDGET = Budget("memory:machine")
FREE_MEMORY = FreeMemory("free-memory:machine")
CORES = Cores("cpus:machine")
MACHINE_POOLS = BUDGET, FREE_MEMORY, CORES


class KindCores(Prefixed, Cores):
    """The cores among which commands of one kind can run without timing out."""

    __slots__ = ()
    kind, is_numerous = "cpus:kind", True
    spent_by = "commands of other kinds"


class NewKind(Prefixed, MachinePool):
    """Closed while the first command of an unknown kind is watched, so that the others wait."""

    __slots__ = ()
    kind, is_numerous = "new-command", True


def limit_in_words(pool: PoolKey, overrides: Mapping[str, int], configured: str) -> str:
    """`configured` is how the options' limit reads."""
    if (limit := overrides.get(pool)) is None:
        return configured
    amount = f"{pool.amount(limit)} at once" if limit else "no limit"
    return f"{amount}, set with `opencode-permits limit` in place of {configured}"


def is_within(pool: str, name: str) -> bool:
    """Whether a person who gives `name` means this pool: a provider's name covers its models'."""
    return pool == name or pool.startswith((f"{name}/", f"{name}#"))


MACHINE_KINDS = frozenset({"memory", "free-memory", "cpus"})
MODEL_KINDS = frozenset(
    {"server", "requests", "tokens", "requests-per-minute", "tokens-per-minute"}
)


class Parts(NamedTuple):
    """A pool's name, taken apart."""

    name: str
    prefix: str
    """Such as "shared:". Empty unless machines share the pool."""
    kind: str
    """Empty for a pool that has only a user's name. "lent" for the permit of an ancestor."""
    subject: str
    """The user's name for it, a model's key without the account, or the scope of subagents."""
    family: str
    """History counts together all the pools that one option makes, under this name."""

    @property
    def unshared(self) -> str:
        """The name that it would have on one machine."""
        return self.name.removeprefix(self.prefix)

    @property
    def made_for(self) -> str:
        """All that follows the kind, such as a model's key with its account."""
        return self.unshared.partition(":")[2]

    @property
    def provider(self) -> str:
        """Of a model's pool."""
        return self.subject.partition("/")[0]

    @property
    def key(self) -> PoolKey:
        """One that can put this pool's permits in words."""
        if self.kind == "cpus":
            return Cores(self.name)
        return next((key for key in MACHINE_POOLS if key == self.name), PoolKey(self.name))


def parse(name: str) -> Parts:
    """For a name that comes as text: from a person, the store or a listing. A family's will do."""
    lender, lent, _ = name.rpartition(":lent:")
    if lent and lender != "pool":
        return parse(lender)._replace(name=name, kind="lent", family=f"{parse(lender).family}:lent")
    if shared := re.match(r"shared([/~][^:]*)?:", name):
        return parse(name[shared.end() :])._replace(name=name, prefix=shared[0], family=name)
    kind, colon, rest = name.partition(":")
    subject, family = rest.partition(":")[0], name
    if not colon:
        kind, subject = "", name
    elif kind in MODEL_KINDS or kind in (Closed.kind, Retry.kind):
        subject = rest.partition("#")[0]
    elif kind in ("step", "warm-up", "new-command"):
        family = kind
    elif kind == "cpus":
        family = f"cpus:{subject}"
    elif kind == "pool":
        family = f"pool:{subject}"
    elif kind == "subagent":
        subject = subject if subject in ("machine", "project", "slots") else "session"
        family = f"subagent:{subject}"
    return Parts(name, "", kind, subject, family)
