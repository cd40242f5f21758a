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
Text = Annotated[str, AfterValidator(lambda text: printable(text, 300))]
Number = Annotated[int, Field(ge=-(2**53), le=2**53)]


class Call(TypedDict):
    machine: str
    expects: dict[str, int]
    """The lifelines of the last call. If one has lapsed, nothing of this call is applied."""
    lifelines: dict[str, int]
    """Those to renew, with their TTLs."""
    pause: int
    quiet: int
    """If no machine has called for this long, none could."""
    was_cut_off: NotRequired[bool]
    retire: NotRequired[list[tuple[str, str]]]
    add: NotRequired[list[Item]]
    remove: NotRequired[list[str]]
    endings: NotRequired[dict[str, Item]]
    answering: NotRequired[list[Item]]
    quotas: NotRequired[list[Item]]
    spends: NotRequired[list[Item]]
    revoke: NotRequired[list[str]]
    limits: NotRequired[list[Item]]
    confirm: NotRequired[list[str]]
    """Holders that are about to start, some time after their grant."""
    describe: NotRequired[list[str]]
    list: NotRequired[bool]


class Learnt(BaseModel):
    limit: Number
    age: Number
    cause: Text


class PoolState(BaseModel):
    limit: Number
    used: Number
    waiting: Number
    short: bool
    """Some waiter is next here."""
    machines: dict[Text, Number]
    """How many holders each has."""
    overridden: bool
    closed_for: Number | None = None
    testing: bool
    learnt: Learnt | None = None


class ClaimState(BaseModel):
    pool: Text
    limit: Number
    weight: Number
    alone: bool = False


class EntryState(BaseModel):
    id: Text
    key: Text
    """Unlike `id`, it stays the same when the entry is restated."""
    machine: Text
    tool: Text
    status: Literal["waiting", "held", "revoked"]
    rank: Text
    since: Number
    claims: list[ClaimState]
    under: Text = ""
    """The keys of the leases that it was started under, with spaces between."""


class Verdict(BaseModel):
    resend: Literal["NO", "NOW", "LATER"]
    others_succeed: bool


class Reply(BaseModel):
    now: Number
    lapsed: bool
    paused: bool
    news: str
    """"+ID" for each grant to the caller and "-ID" for each revocation, with spaces between."""
    confirmed: str = ""
    """Those of `confirm` that may start, with spaces between."""
    verdicts: dict[str, Verdict]
    pools: dict[Text, PoolState]
    due_in: Number | None = None
    entries: list[EntryState] = Field(default=[])
