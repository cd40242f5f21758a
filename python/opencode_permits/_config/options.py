"""The plugin's options. schemas/options.schema.json is generated from these."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from .._model import MAX_NUMBER, Count, Model
from .amounts import DURATION, SIZE, absolute, is_share, seconds_in, size_in_bytes
from .shared import DEFAULT_NAMESPACE, redacted

# These only contain other calls. One that held a named pool would deadlock with its contents.
SUBAGENT_TOOLS = frozenset({"subagent", "task"})
CONTAINER_TOOLS = SUBAGENT_TOOLS | {"execute"}

ANY_PROVIDER = "*"


def _fix(advice: str) -> WrapValidator:
    """Replace pydantic's complaints, of which a union has one per member, with what to write."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(advice) from None

    return WrapValidator(validate)


def _tool_glob(glob: str) -> str:
    if glob in CONTAINER_TOOLS:
        use = '"subagent": {"concurrency": N}' if glob in SUBAGENT_TOOLS else "the tools it calls"
        raise ValueError(f"this tool only contains other calls and takes no pool; use {use}")
    if re.search(r"\s", glob):
        raise ValueError('a tool id has no spaces; use "commands" for shell commands')
    return glob


def _command_glob(glob: str) -> str:
    if re.search(r"\s(&&|\|\|?)\s", glob):
        raise ValueError("each command of a line is matched by itself; use one glob for each")
    return " ".join(glob.split())  # as in the commands that it is matched against


def _above_zero(size: str) -> str:
    if not (float(size[:-1]) if is_share(size) else size_in_bytes(size)):
        raise ValueError('use a size above zero, such as "900MiB"')
    return size


def _duration(text: str) -> str:
    seconds_in(text)
    return text


def _milliseconds(value: object) -> object:
    return round(1000 * seconds_in(value)) if isinstance(value, str) else value


Limit = Annotated[Count, _fix("use a whole number such as 4, or 0 for no limit")]
AutoLimit = Annotated[
    Count | Literal["auto"], _fix('use a whole number, 0 for no limit, or "auto"')
]
Scope = Annotated[
    Literal["machine", "project", "session", "shared"],
    _fix('use "machine", "project" or "session", or "shared" for all machines'),
]
PriorityName = Annotated[Literal["high", "normal", "low"], _fix('use "high", "normal" or "low"')]
Size = Annotated[str, Field(pattern=SIZE), _fix('use a size such as "900MiB", "2GB" or "10%"')]
Duration = Annotated[str, Field(pattern=DURATION), AfterValidator(_duration)]
_TtlMs = Annotated[int, Field(ge=100, le=MAX_NUMBER)]
SizeAboveZero = Annotated[Size, AfterValidator(_above_zero)]
Switch = Annotated[bool, _fix("use true or false")]
Glob = Annotated[
    str, Field(pattern=r"^\S(.*\S)?$"), _fix('use a glob such as "cargo *", with no outer spaces')
]
FilePath = Annotated[str, Field(min_length=1), _fix("use a path in quotes")]
PoolName = Annotated[
    str, Field(pattern=r"^[^:]{1,100}$"), _fix('use a name of 1 to 100 characters without ":"')
]
Namespace = Annotated[
    str,
    Field(pattern=r"^[A-Za-z0-9_.-]{1,64}$"),
    _fix('use 1 to 64 letters, digits, ".", "_" and "-"'),
]
ModelKey = Annotated[
    str,
    Field(pattern=r"^(\*|[^/\s*]+(/[^*]+)?)$", max_length=200),
    _fix('use "provider" or "provider/model", without wildcards, or "*" alone'),
]


class _WithSizes(Model):
    def on(self, memory: Callable[[], int]) -> Self:
        """With each share, such as "50%", as a size. `memory` is called only if there is one."""
        shares = {name: absolute(value, memory) for name, value in self if is_share(value)}
        return self.model_copy(update=shares)


class ToolOptions(Model):
    concurrency: Limit = 0
    """Tool calls at once, in one step of one session."""


class SubagentOptions(Model):
    concurrency: Limit = 0
    """Subagents at work at once."""
    scope: Scope = "machine"
    """Who shares the limit."""


class PoolOptions(Model):
    concurrency: Limit = 0
    """Matching calls at once."""
    scope: Scope = "machine"
    """Who shares the pool."""
    tools: list[Annotated[Glob, AfterValidator(_tool_glob)]] = Field(default=[])
    """Globs on tool ids."""
    commands: list[Annotated[Glob, AfterValidator(_command_glob)]] = Field(default=[])
    """Globs on each simple command of a shell line. One that starts with "!" excludes."""

    @model_validator(mode="after")
    def _matches_something(self) -> Self:
        if not self.tools and all(glob.startswith("!") for glob in self.commands):
            raise ValueError('this pool matches nothing; give it "tools" or "commands"')
        return self


class ModelOptions(Model):
    concurrency: Annotated[
        Count | Literal["auto", "adaptive"],
        _fix('use a whole number, 0 for no limit, or "auto" or "adaptive"'),
    ] = 0
    """Requests at once. "auto" asks a local server, and "adaptive" learns from refusals."""
    tokens: AutoLimit = 0
    """The context that all requests in flight share."""
    output_reserve: Annotated[Count, _fix("use a whole number of tokens, such as 2048")] = 2048
    """Tokens set aside for each answer."""
    requests_per_minute: Limit = 0
    """Never more requests in any 60 seconds."""
    tokens_per_minute: Limit = 0
    """Never more tokens, of prompts and answers together, in any 60 seconds."""
    scope: Annotated[Literal["machine", "shared"], _fix('use "machine" or "shared"')] = "machine"
    """Who shares the limits, and what is learnt."""
    max_wait: Annotated[
        Duration | Annotated[Count, Field(le=0)],
        _fix('use a time such as "90s", "10m" or "6h", or 0 for none'),
    ] = "5m"
    """The longest stated wait or reset that is sat out."""

    @property
    def max_wait_seconds(self) -> float:
        return seconds_in(self.max_wait) if isinstance(self.max_wait, str) else 0


class MachineOptions(_WithSizes):
    memory: Annotated[
        SizeAboveZero | Literal["auto"] | Annotated[Count, Field(le=0)],
        _fix('use a size such as "8GB", or "auto", or 0 for no limit'),
    ] = 0
    """What agents' commands share. "auto" is what the machine has free, less `reserve`."""
    cpus: Annotated[
        Annotated[Count, Field(le=100_000)]
        | Annotated[float, Field(ge=0.01, le=100_000)]
        | Literal["auto"],
        _fix('use a number of cores, or "auto", or 0 for no limit'),
    ] = 0
    """The cores that agents' commands share. Under "auto", one waits only if it would time out."""
    reserve: Size = "1GiB"
    """What a `memory` of "auto" leaves free."""
    floor: Annotated[
        Size | Literal["auto"] | Annotated[Count, Field(le=0)],
        _fix('use a size such as "500MB", or "auto", or 0 for never'),
    ] = "auto"
    """The free memory under which a command that grows is stopped."""
    max_command_memory: Annotated[
        Size | Annotated[Count, Field(le=0)], _fix('use a size such as "8GB", or 0 for no limit')
    ] = 0
    """A command that passes this is stopped."""

    @property
    def is_on(self) -> bool:
        return bool(self.memory or self.cpus)


class TurnOptions(_WithSizes):
    concurrency: AutoLimit = "auto"
    """Turns at once under `opencode-permits run`."""
    memory: SizeAboveZero = "900MiB"
    """What "auto" allows for each turn."""
    reserve: Size = "1GiB"
    """What "auto" leaves for everything else."""


class PrecacheOptions(Model):
    files: list[FilePath] = Field(default=[])
    """Files to include, relative to the project."""
    tree: Switch = True
    """Include a map of the project."""
    max_bytes: Annotated[
        int, Field(ge=1024, le=2**19), _fix("use a whole number of bytes from 1024 to 524288")
    ] = 32768
    """The largest size of the block."""
    align_tools: Switch = True
    """Subagents send their parent's tools and system prompt."""


class LeaseOptions(Model):
    ttl_ms: Annotated[
        _TtlMs,
        BeforeValidator(_milliseconds, json_schema_input_type=_TtlMs | Duration),
        _fix('use a whole number of milliseconds, 100 or more, or a time such as "30s"'),
    ] = 30_000
    """How long a frozen opencode keeps its permits."""


class QueueOptions(Model):
    timeout_ms: Annotated[
        Count,
        BeforeValidator(_milliseconds, json_schema_input_type=Count | Duration),
        _fix('use a whole number of milliseconds, a time such as "10m", or 0 for none'),
    ] = 0
    """How long anything waits before it fails."""


class SidecarOptions(Model):
    command: Annotated[
        FilePath | Annotated[list[str], Field(min_length=1)] | None,
        _fix("use the path of opencode-permits, or a list of a program and its arguments"),
    ] = None
    """The opencode-permits command that the plugin starts."""
    on_unavailable: Annotated[Literal["fail", "allow"], _fix('use "fail" or "allow"')] = "fail"
    """What a call does when there has been no sidecar, or no shared server, for 10 seconds.

    With no limit of your own, the default is "allow".
    """


class SharedOptions(Model):
    url: Annotated[
        # An editor that checks a config against the schema sees placeholders as they are written.
        Annotated[
            str,
            Field(pattern=r"^((rediss?|valkeys?|unix)://|\{(env|file):)", max_length=4096),
            PlainSerializer(redacted),
        ]
        | None,
        _fix('use a URL such as "redis://HOST:6379", or "rediss://…" for TLS'),
    ] = Field(default=None, repr=False)
    """A Valkey or Redis server. If it is not given, OPENCODE_PERMITS_SHARED_URL is used."""
    namespace: Namespace = DEFAULT_NAMESPACE
    """Machines share pools only within one namespace."""


class Options(Model):
    """Options of the opencode-permits plugin. With none, it finds the limits by itself."""

    tool: ToolOptions = Field(default_factory=ToolOptions)
    subagent: SubagentOptions | None = None
    pools: dict[PoolName, PoolOptions] = Field(default={})
    models: dict[ModelKey, ModelOptions] = Field(default={})
    machine: MachineOptions = Field(default_factory=MachineOptions)
    turn: TurnOptions = Field(default_factory=TurnOptions)
    precache: PrecacheOptions | None = None
    lease: LeaseOptions = Field(default_factory=LeaseOptions)
    queue: QueueOptions = Field(default_factory=QueueOptions)
    sidecar: SidecarOptions = Field(default_factory=SidecarOptions)
    shared: SharedOptions = Field(default_factory=SharedOptions)
    priority: PriorityName = "normal"
    """Who goes first in a full pool. If it is not given, an agent under `run` has its turn's."""
    auto: Switch = True
    """Find the limits that are not given. With false, only those that are given apply."""

    @property
    def shares(self) -> bool:
        entries = *self.pools.values(), *self.models.values(), self.subagent
        return any(entry and entry.scope == "shared" for entry in entries)

    def on(self, memory: Callable[[], int]) -> Self:
        """As they hold for commands, on a machine with this much memory."""
        machine = self.machine.on(memory)
        return self if machine == self.machine else self.model_copy(update={"machine": machine})

    @model_validator(mode="before")
    @classmethod
    def _fill_in_auto(cls, raw: Any) -> Any:
        """As if the user had written it, so that `check` prints it. Bad shapes fail further on."""
        if not (isinstance(raw, dict) and raw.get("auto", True) is True):
            return raw
        found = {
            "auto": True,
            "machine": {"memory": "auto", "cpus": "auto"},
            "models": {ANY_PROVIDER: {"concurrency": "auto", "tokens": "auto"}},
        }
        return _with_defaults(raw, found)


def _with_defaults(given: Any, defaults: Any) -> Any:
    if not (isinstance(given, dict) and isinstance(defaults, dict)):
        return given
    return given | {
        key: _with_defaults(given[key], value) if key in given else value
        for key, value in defaults.items()
    }
