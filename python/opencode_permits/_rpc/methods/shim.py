"""The private methods with which the shim connects, and reports its work."""

import re
import time
from typing import Annotated, Any

from pydantic import Field

from ..._errors import Code, RpcError
from ..._facts import Fact, Reply, Request
from ..._model import Answer, Model, Name
from ..._models.claims import silence_ms
from ..._outcome import Resend
from ..._version import VERSION
from ..connection import Connection
from .leases import Ancestors, Ticket
from .registry import Nothing, method
from .shared import Url

# Methods are only ever added to, so this stays. It is the last resort if that promise is broken.
PROTOCOL = 1


class Hello(Model):
    """Every release must keep this shape, so that any two can tell that they differ."""

    protocol: int
    version: Name
    may_replace: bool
    """An older sidecar should exit, so that the shim can start its own."""


class Welcome(Answer):
    version: str | None = None
    """The sidecar's. 0.1.0 gives none."""


@method("_host.hello")
async def hello(connection: Connection, params: Hello) -> Welcome:
    if params.may_replace and _release(params.version) > _release(VERSION):
        connection.services.stop(f"a shim of version {params.version} connected")
        raise RpcError(Code.STOPPING, "making way for a newer sidecar")
    if params.protocol != PROTOCOL:
        raise RpcError(
            Code.WRONG_VERSION,
            f"the plugin is version {params.version} and the sidecar {VERSION}. Upgrade the older"
            " one, run `opencode-permits stop` and restart opencode",
        )
    return Welcome(version=VERSION)


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


class Attach(Model):
    project: Annotated[str, Field(max_length=4096)]
    options: Any
    last_valid: dict[str, Any] | None = None
    """The options to keep if `options` are not valid."""
    ancestors: Ancestors
    """The leases that this opencode was started under."""
    shared_url: Url | None = Field(default=None, repr=False)
    """OPENCODE_PERMITS_SHARED_URL, if this opencode has it. 0.1.0 would refuse it."""


class Plan(Answer):
    """What the options need the shim to report."""

    accepted: bool
    """False if `lastValid` is in force."""
    ttl_ms: int
    commands: bool
    subagents: bool
    models: list[str]
    precache: bool
    align_tools: bool
    defers: bool | None = None
    """A call's fact may say `deferred`. 0.1.0 gives nothing here, and would refuse that."""
    titles: bool | None = None
    """The same, for any fact's `title`."""


@method("_host.attach")
async def attach(connection: Connection, params: Attach) -> Plan:
    project = connection.project
    accepted = project.configure(
        params.project, params.options, params.last_valid, params.ancestors, params.shared_url
    )
    await project.find_repository()
    options = project.options
    return Plan(
        accepted=accepted,
        ttl_ms=options.lease.ttl_ms,
        commands=options.machine.is_on or any(pool.commands for pool in options.pools.values()),
        subagents=options.subagent is not None,
        models=list(options.models),
        precache=options.precache is not None,
        align_tools=options.precache is not None and options.precache.align_tools,
        defers=True,
        titles=True,
    )


class Begin(Model):
    id: Name
    ticket: Ticket
    held: bool
    fact: Fact
    waited_ms: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """How long ago the work began, by a monotonic clock. Its timeout runs from then."""


class Admission(Answer):
    silence_ms: int | None = None
    """End the request if its response has not begun by then."""


@method("_host.begin")
async def begin(connection: Connection, params: Begin) -> Admission:
    if params.waited_ms is None:
        # The shim of 0.1.0 gives only its ticket, which is the time at which it first asked.
        waited = max(time.time() - params.ticket / 1000, 0)
    else:
        waited = params.waited_ms / 1000
    fact = params.fact
    await connection.project.begin(
        params.id, fact, ticket=params.ticket, held=params.held, waited=waited
    )
    return Admission(silence_ms=silence_ms(fact) if isinstance(fact, Request) else None)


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


@method("_host.finish")
async def finish(connection: Connection, params: Finish) -> Verdict:
    """The permits are released at once. The answer waits for as long as a refusal is in doubt."""
    resend, pause = await connection.project.finish(params.id, params.outcome)
    return Verdict(
        retry=resend is Resend.NOW,
        retry_later=resend is Resend.LATER,
        resend_in_ms=None if pause is None else round(pause * 1000),
    )
