"""The private methods with which the shim connects, and reports its work.

An open opencode keeps its plugin through an upgrade, so a shim may speak another protocol. Such a
shim is granted nothing, and each refusal says to restart opencode. It is not turned away at the
hello, for two reasons: it could take that for an outage and run without limits, and its running
calls should stay counted for as long as we can read what it says of them.
"""

import asyncio
from typing import Annotated, Any

from pydantic import Field

from ..._build import build_beside, own_build
from ..._errors import Code, RpcError
from ..._facts import Fact, Reply, Request
from ..._model import Answer, Model, Name
from ..._models.claims import silence_ms
from ..._models.hosted.refusals import is_mistaken_for_a_long_prompt
from ..._outcome import Resend
from ..connection import Connection
from ..protocol import PROTOCOL
from .leases import Ancestors, Ticket
from .registry import Nothing, method
from .shared import Url

_BUILD = own_build()

Folder = Annotated[str, Field(max_length=4096, pattern=r"^[^\x00]*$")]


class Offer(Model):
    """Every release must keep this shape, so that any build can replace an older one."""

    version: Name
    folder: Folder | None
    """The plugin's. Null if it starts a sidecar with a command that the user gave."""


@method("_host.offer")
async def offer(connection: Connection, params: Offer) -> Nothing:
    """Exit if the shim would start a newer sidecar than this one."""
    offered = await asyncio.to_thread(build_beside, params.folder, params.version)
    if offered.replaces(_BUILD):
        connection.services.stop(f"a plugin brought build {offered.digest} of {offered.version}")
        raise RpcError(Code.STOPPING, "making way for a newer sidecar")
    return Nothing()


class Hello(Model):
    """Every release must keep this shape, so that any two can tell that they differ."""

    protocol: int
    version: Name
    may_replace: bool
    """Stands in for `_host.offer` with a sidecar that lacks that method."""


class Welcome(Answer):
    version: str


@method("_host.hello")
async def hello(connection: Connection, params: Hello) -> Welcome:
    if params.protocol != PROTOCOL:
        connection.mismatch = (
            f"this opencode has loaded a plugin (version {params.version}) that does not match the"
            f" running sidecar (version {_BUILD.version}, build {_BUILD.digest}). Restart opencode."
            " If that does not help, update the older install and run `opencode-permits stop`"
        )
    return Welcome(version=_BUILD.version)


class Attach(Model):
    project: Folder
    options: Any
    last_valid: dict[str, Any] | None = None
    """The options to keep if `options` are not valid."""
    ancestors: Ancestors
    """The leases that this opencode was started under."""
    shared_url: Url | None = Field(default=None, repr=False)
    """OPENCODE_PERMITS_SHARED_URL, if this opencode has it."""
    pid: int | None = None
    path: Annotated[str, Field(max_length=2**17)] = ""
    """This opencode's PATH."""


class VerdictTimes(Answer):
    """How long to wait for the answer to `_host.finish`, by how the request ended."""

    success: int
    error: int


class Plan(Answer):
    """What the options need the shim to report, and how long it waits for answers."""

    accepted: bool
    """False if `lastValid` is in force."""
    ttl_ms: int
    commands: bool
    longest_command: int
    """A shell line is cut to this length."""
    subagents: bool
    """Whether a subagent takes a slot. If so, all its requests need a permit."""
    models: list[str]
    """Whose requests need a permit: a provider, a "provider/model", or "*" for all."""
    precache: bool
    align_tools: bool
    verdict_ms: VerdictTimes
    query_ms: int
    """For an answer about the base context."""


@method("_host.attach")
async def attach(connection: Connection, params: Attach) -> Plan:
    project = connection.project
    project.pid, project.path = params.pid, params.path
    accepted = project.configure(
        params.project, params.options, params.last_valid, params.ancestors, params.shared_url
    )
    await project.find_repository()
    options = project.options
    # A refused request ends its turn, which tells the user sooner than a refused call does.
    all_requests = options.precache is not None or connection.mismatch
    return Plan(
        accepted=accepted,
        ttl_ms=options.lease.ttl_ms,
        commands=options.machine.is_on or any(pool.commands for pool in options.pools.values()),
        # This keeps a frame within its bound, and no system runs a longer command.
        longest_command=256 * 1024,
        subagents=options.subagent is not None,
        models=["*"] if all_requests else list(options.models),
        precache=options.precache is not None,
        align_tools=options.precache is not None and options.precache.align_tools,
        # It can take a minute to tell a provider's cap from its outage.
        verdict_ms=VerdictTimes(success=1000, error=65_000),
        query_ms=8000,
    )


class Begin(Model):
    id: Name
    ticket: Ticket
    held: bool
    fact: Fact
    waited_ms: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    """How long ago the work began, by a monotonic clock. Its timeout runs from then."""


class Admission(Answer):
    silence_ms: int | None = None
    """End the request if its response has not begun by then."""
    note: str | None = None
    """Tells the model of a long wait. A request's is for the call that started its subagent."""


@method("_host.begin")
async def begin(connection: Connection, params: Begin) -> Admission:
    if connection.mismatch and not params.held:
        raise RpcError(Code.WRONG_VERSION, connection.mismatch)
    fact, waited = params.fact, params.waited_ms / 1000
    note = await connection.project.begin(
        params.id, fact, ticket=params.ticket, held=params.held, waited=waited
    )
    return Admission(silence_ms=silence_ms(fact) if isinstance(fact, Request) else None, note=note)


class Update(Model):
    id: Name
    fact: Fact


@method("_host.update")
async def update(connection: Connection, params: Update) -> Nothing:
    connection.project.update(params.id, params.fact)
    return Nothing()


class Finish(Model):
    id: Name
    outcome: Reply


class Verdict(Answer):
    retry: bool
    """Have the host try the request again at once."""
    retry_later: bool
    """Have the host try it again after its own backoff, even if it would have given up."""
    resend_in_ms: int | None
    """The host has no attempt left. Send the request again without it, after this long."""
    note: str | None
    """To be added to the provider's own message."""


@method("_host.finish")
async def finish(connection: Connection, params: Finish) -> Verdict:
    """The permits are released at once. The answer waits until a refusal's cause is known."""
    reply = params.outcome
    resend, pause, note = await connection.project.finish(params.id, reply)
    if reply.error and is_mistaken_for_a_long_prompt(reply.status, reply.error):
        # These words make opencode treat it as it does any other 429.
        note = f"(This is a rate limit.) {note or ''}".strip()
        resend = Resend.LATER if resend is Resend.NO else resend
    return Verdict(
        retry=resend is Resend.NOW,
        retry_later=resend is Resend.LATER,
        resend_in_ms=None if pause is None else round(pause * 1000),
        note=note,
    )
