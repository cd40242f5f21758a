"""The kinds of pool. Their names are public, and stored in overrides: docs/cli.md lists them."""

from typing import Self

from .._config.options import Scope
from .._ledger import PoolKey


def _sharers(scope: Scope, project: str, root: str) -> str:
    return {"machine": scope, "project": f"project:{project}", "session": root}[scope]


class Named(PoolKey):
    """An entry of `pools`, or a pool that a client names. The two are shared by name."""

    __slots__ = ()

    @classmethod
    def scoped(cls, name: str, scope: Scope, project: str, root: str) -> Self:
        return cls(name if scope == "machine" else f"pool:{name}:{_sharers(scope, project, root)}")


class Step(PoolKey):
    """The tool calls of one step. A session runs one step at a time, so it stands for the step."""

    __slots__ = ()
    descendants_go_first = False

    def __new__(cls, session: str) -> Self:
        return super().__new__(cls, f"step:{session}")

    @property
    def family(self) -> str:
        return "step"


class SubagentSlots(PoolKey):
    __slots__ = ()

    def __new__(cls, scope: Scope, project: str, root: str) -> Self:
        return super().__new__(cls, f"subagent:{_sharers(scope, project, root)}")


class WarmUp(PoolKey):
    """Held by the first request with a prefix that the provider has not cached."""

    __slots__ = ()

    def __new__(cls, prefix: str) -> Self:
        return super().__new__(cls, f"warm-up:{prefix}")


class Requests(PoolKey):
    __slots__ = ()

    def __new__(cls, model_key: str) -> Self:
        return super().__new__(cls, f"requests:{model_key}")


class Tokens(PoolKey):
    __slots__ = ()

    def __new__(cls, model_key: str) -> Self:
        return super().__new__(cls, f"tokens:{model_key}")


class RequestsPerMinute(PoolKey):
    __slots__ = ()

    def __new__(cls, model_key: str) -> Self:
        return super().__new__(cls, f"requests-per-minute:{model_key}")


class TokensPerMinute(PoolKey):
    __slots__ = ()

    def __new__(cls, model_key: str) -> Self:
        return super().__new__(cls, f"tokens-per-minute:{model_key}")


class Turns(PoolKey):
    __slots__ = ()
    descendants_go_first = False


TURNS = Turns("turn:machine")


def is_within(pool: str, name: str) -> bool:
    """Whether a person who gives `name` means this pool: a provider's name covers its models'."""
    return pool == name or pool.startswith((f"{name}/", f"{name}#"))
