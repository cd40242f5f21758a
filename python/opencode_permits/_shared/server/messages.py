"""What a sidecar and the script say to each other. Times are in milliseconds.

Anyone with the password can write to the server, so what comes back is checked as any input is,
and its text is made printable here, once.
"""

from typing import Annotated, Literal, NotRequired, TypedDict

from pydantic import AfterValidator, BaseModel, Field

from ..._text import printable

OWN_LIMIT = -1
"""In a claim, for a limit of None. Lua's tables cannot hold a null."""

Item = dict[str, object]
Kind = Literal["keep", "close", "revoke", "limits", "forget", "confirm", "list", "ping"]
"""What a call can ask for. `confirm` asks if a grant is still good, and `ping` only for a reply."""
Text = Annotated[str, AfterValidator(lambda text: printable(text, 300))]
Number = Annotated[int, Field(ge=-(2**53), le=2**53)]


class Call(TypedDict):
    machine: str
    expects: dict[str, int]
    """The heartbeat keys of the last call. If one has lapsed, nothing of this call is applied."""
    heartbeats: dict[str, int]
    """Those to renew, with their TTLs."""
    pause: int
    """How long a server that has restarted grants nothing."""
    quiet: int
    """If no machine has called for this long, the server itself was out of reach."""
    was_cut_off: NotRequired[bool]
    retire: NotRequired[list[tuple[str, str]]]
    add: NotRequired[list[Item]]
    remove: NotRequired[list[str]]
    reports: NotRequired[dict[str, str]]
    """The progress of model requests, by their entries' ids."""
    spends: NotRequired[list[Item]]
    """Pools that are to grant nothing until a `release`, for as long as each call names them."""
    asked: NotRequired[dict[Kind, list[object]]]
    catch_up: NotRequired[bool]
    """Asks to be told everything that was announced before this machine connected."""
    describe: NotRequired[list[str]]


class Stored(BaseModel):
    limit: Annotated[Number, Field(ge=0)] = 0
    proven: Annotated[Number, Field(ge=0)] = 0
    age: Number
    cause: Text
    pause: Number = 0


class Announcement(BaseModel):
    """Of a request if it has an `id`, and of what was learnt if it has a `pool`."""

    id: Text = ""
    progress: str = ""
    gone: bool = False
    pool: Text = ""
    learnt: Stored | None = None
    complete: bool = False
    """It starts the answer to `catch_up`."""


class PoolState(BaseModel):
    limit: Number
    used: Number
    waiting: Number
    short: bool
    """A waiter has found it full."""
    machines: dict[Text, Number]
    """How many holders each has."""
    overridden: bool
    closed: bool
    closed_for: Number | None = None
    """None if it is closed only until some request has been answered."""
    learnt: Stored | None = None


class ClaimState(BaseModel):
    pool: Text
    limit: Number
    weight: Number
    alone: bool = False


class EntryState(BaseModel):
    id: Text
    key: Text
    """Unlike `id`, it stays the same when the entry is sent again."""
    machine: Text
    tool: Text
    status: Literal["waiting", "held", "revoked"]
    rank: Text
    since: Number
    claims: list[ClaimState]
    under: Text = ""
    """The keys of the leases that it was started under, with spaces between."""


class Reply(BaseModel):
    now: Number
    lapsed: bool
    paused: bool
    news: str
    """"+ID" for each grant to the caller and "-ID" for each revocation, with spaces between."""
    confirmed: str = ""
    """Those of `confirm` that may start, with spaces between."""
    pools: dict[Text, PoolState]
    due_in: Number | None = None
    entries: list[EntryState] = Field(default=[])
