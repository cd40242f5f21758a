"""Params and answers of the methods that only this package's shim and client call."""

from typing import Annotated, Any

from pydantic import Field

from .._model import Answer, Count, Model, Name
from .._policy.facts import Fact, Outcome
from .._precache.snapshot import Snapshot
from .public import Asking, Positive, Ticket

# Raise this when a shim and a sidecar of different releases could misunderstand each other.
PROTOCOL = 1

Ancestors = Annotated[list[Name], Field(max_length=256)]


class Hello(Model):
    """Every release must keep this shape, so that any two can tell that they differ."""

    protocol: int
    version: Name
    may_replace: bool
    """An older sidecar should exit, so that the shim can start its own."""


class Attach(Model):
    project: Annotated[str, Field(max_length=4096)]
    options: Any
    last_valid: dict[str, Any] | None = None
    """The options to keep if `options` are not valid."""
    ancestors: Ancestors
    """The leases that this opencode was started under."""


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


class Begin(Model):
    id: Name
    ticket: Ticket
    held: bool
    fact: Fact


class Admission(Answer):
    silence_ms: int | None = None
    """End the request if its response has not begun by then."""


class Update(Model):
    id: Name
    fact: Fact


class Finish(Model):
    id: Name
    outcome: Outcome


class Verdict(Answer):
    retry: bool
    """The request died in a shared cache's overflow, and will run alone next time."""


class BaseQuery(Model):
    since: Snapshot | None = None
    """What the session's root was given."""


class Base(Answer):
    text: str
    """The block, or with `since` the update to it. Empty if there is none."""
    snapshot: Snapshot | None = None


class Notice(Answer):
    message: str
    warning: bool
    session: str | None = None


class Waiting(Answer):
    lines: dict[str, str]
    """A status line for each session that has something queued."""


class Revoked(Answer):
    id: Name


class ProcessAcquire(Asking):
    id: Name
    pool: Name
    limit: Count
    weight: Positive = 1
    ancestors: Ancestors
    pid: int | None = None


class ProcessStarted(Model):
    id: Name
    pid: int


class Place(Answer):
    text: str | None
    """Where a waiter stands and behind whom; null once it waits no more."""


class LimitQuery(Model):
    pool: Name | None
    """Null for turns."""
    files: list[str]
    content: str | None
    folder: str
    memory: int


class ConfiguredLimit(Answer):
    limit: int | None
    why: str
