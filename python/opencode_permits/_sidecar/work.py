"""What a client asked for under one id, and the ledger entries that stand for it."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .._errors import RpcError
from .._ledger import Claim, Claims, Entry


class About(NamedTuple):
    """For people. Only `label` may hold a command, so it stays out of logs and prompts."""

    label: str
    tool: str | None = None
    session: str | None = None
    project: str | None = None
    note: str | None = None


class Ending(NamedTuple):
    """Why work ended, as told to a request that was still waiting."""

    code: int
    message: str


@dataclass(eq=False, slots=True, weakref_slot=True)
class Work:
    """A tool call, for one, has a permit for its step and then another for its pools."""

    id: str | int
    describe: Callable[[], About]
    ticket: float
    ttl: float
    on_end: Callable[["Work"], None]
    timeout: float | None = None
    restated: bool = False
    # Ids of the work that this was started under, outermost first. None if it does not lend.
    ancestors: Sequence[str] | None = None
    arrived: float = 0.0
    admitted: bool = False
    permits: list["Permit"] = field(default_factory=list)
    ending: Ending | None = None
    sleeper: asyncio.Future[None] | None = None

    def held_claims(self) -> list[Claim]:
        return [claim for permit in self.permits if permit.held for claim in permit.wanted]

    def raise_if_ended(self) -> None:
        if self.ending:
            raise RpcError(*self.ending)

    async def wait_for(self, permit: "Permit") -> None:
        """Return once `permit`, which may be another work's, is granted."""
        if not (permit.held or permit.ending or self.ending):
            self.sleeper = asyncio.get_running_loop().create_future()
            permit.sleepers.append(self.sleeper)
            await self.sleeper
        # Checked after waking too: a release may have come between the grant and this line.
        if ending := self.ending or permit.ending:
            raise RpcError(*ending)


@dataclass(eq=False, slots=True)
class Permit:
    """One ledger entry. `wants` is asked again whenever options or facts change."""

    work: Work
    entry: Entry
    wants: Callable[[], Claims]
    wanted: Claims
    ending: Ending | None = None
    sleepers: list[asyncio.Future[None]] = field(default_factory=list)

    @property
    def held(self) -> bool:
        return self.entry.granted is not None and self.ending is None

    def wake(self) -> None:
        while self.sleepers:
            wake(self.sleepers.pop(0))


def wake(sleeper: asyncio.Future[None] | None) -> None:
    if sleeper and not sleeper.done():
        sleeper.set_result(None)
