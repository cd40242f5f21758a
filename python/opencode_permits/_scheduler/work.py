"""What a client asked for under one id, and the stages in which it takes its permits."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple, Protocol

from .._ledger import Claim, Claims, Entry
from .._outcome import Outcome
from .clock import Alarm

Id = str | int


class Priority(IntEnum):
    HIGH = 1
    NORMAL = 2
    LOW = 3

    @classmethod
    def named(cls, name: str | None) -> "Priority | None":
        return cls[name.upper()] if name else None


class About(NamedTuple):
    """For people. `label` and `title` hold users' text, so they stay out of logs and prompts."""

    label: str
    tool: str | None = None
    session: str | None = None
    root: str | None = None
    """The session at the top of `session`'s tree, which is the one that a person watches."""
    project: str | None = None
    note: str | None = None
    title: str | None = None
    """That of `session`. A subagent's is its description."""


class Timing(NamedTuple):
    """In seconds, and only for people."""

    usual: float
    """How long work of its kind takes."""
    left: float | None
    """How long this will yet run, without any wait. None if it has overrun, or stands still."""


class Owner(Protocol):
    silent: bool
    """It seems to be frozen. It must `refresh` its work when this changes."""

    def ended(self, work: "Work", outcome: Outcome) -> None:
        """Told once, before anything is granted in the work's place."""


@dataclass(eq=False, slots=True)
class Work:
    id: Id
    owner: Owner
    about: About
    ticket: float
    """Orders it among other waiters. It says nothing of how long the work has waited."""
    ttl: float
    timeout: float | None = None
    already_running: bool = False
    """An earlier sidecar or a person has let it start, so its stages are counted with no wait."""
    ancestors: Sequence[str] | None = None
    """Ids of the work that it was started under, outermost first. None if it cannot lend."""
    parts: Collection["Work"] = ()
    """Other work that runs on its permits. While all of that waits, the permits are idle."""
    resent: bool = False
    """It repeats work that was granted, and then refused by whatever the pools stand for."""
    priority: Priority | None = None
    """None takes its ancestors'."""
    fresh: bool = False
    """Its session has not begun, so the rest of its tree goes first. Set it before any stage."""
    timing: Callable[[], Timing | None] = field(default=lambda: None)
    """Set by a feature that knows how long such work takes."""

    # Only the scheduler writes to the rest.
    arrived: float = 0.0
    """Where its timeout starts."""
    admitted: bool = False
    allowed: bool = False
    """A person has let it start."""
    stages: list["Stage"] = field(default_factory=list)
    wait: "Wait | None" = None
    outcome: Outcome | None = None

    @property
    def began_unseen(self) -> bool:
        """For a feature that first hears of it now: whether it has been running for a while."""
        return self.admitted or (self.already_running and not self.allowed)

    def held_claims(self) -> list[Claim]:
        return [claim for stage in self.stages if stage.held for claim in stage.wanted]


@dataclass(eq=False, slots=True)
class Stage(Entry):
    """The ledger's entry for the pools that one work takes at once."""

    work: Work
    wants: Callable[[], Claims]
    """Asked again whenever options or facts change."""
    wanted: Claims
    """Its latest answer. `claims` differs from it where a permit is borrowed."""
    queued: float
    due: bool = False
    """Higher priorities have passed it often enough."""
    shared: Claims = ()
    """Those of its claims that a server decides on. sharing.py says how."""
    cleared: bool = False
    """The server has granted them."""
    warning: str | None = None
    """Why it was cleared without the server's word."""
    waited: bool = False
    """It was not granted at once."""
    is_provisional: bool = False
    """Its work gives it back, and asks again, if it may not start after a later wait."""
    waits: list["Wait"] = field(default_factory=list)
    outcome: Outcome | None = None

    @property
    def held(self) -> bool:
        return self.granted is not None and self.outcome is None

    @property
    def waiting(self) -> bool:
        return self.granted is None and self.outcome is None


@dataclass(eq=False, slots=True)
class Wait:
    """A work's wait for a stage, which is its own or that of the work which it is a part of."""

    work: Work
    stage: Stage
    over: asyncio.Future[None]
    timed: bool
    alarm: Alarm | None = None
