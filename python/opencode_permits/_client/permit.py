"""A permit as a context manager, for `with` and for `async with`."""

import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from typing import Self

from .._errors import PermitsError, PermitTimeoutError
from .limits import default_limit
from .link import shared_link
from .work import Work

LEASE_VARIABLE = "OPENCODE_PERMITS_LEASE"
TURN_POOL = "turn:machine"

_POLL = 0.2
# A timeout is left to the sidecar, which can say who was in the way. The client gives up by
# itself only this many seconds later, which leaves time for a sidecar to start.
_GRACE = 3.0


def turn(
    *, limit: int | None = None, timeout: float | None = None, ttl: float = 30, label: str = "turn"
) -> "Permit":
    """A permit for one opencode turn. With no `limit`, the one that `run` would use."""
    return Permit(None, limit, 1, timeout, ttl, label)


def pool(
    name: str,
    *,
    limit: int | None = None,
    weight: int = 1,
    timeout: float | None = None,
    ttl: float = 30,
    label: str | None = None,
) -> "Permit":
    """`weight` permits of a named pool. With no `limit`, the one in opencode.json, or else 1."""
    if not name or ":" in name:
        raise PermitsError(f'the pool name is {name!r}: use one that is not empty and has no ":"')
    return Permit(name, limit, weight, timeout, ttl, label or name)


class Permit:
    """Made by `turn` or `pool`. Entering waits for it; leaving, in any way, releases it."""

    def __init__(
        self,
        name: str | None,
        limit: int | None,
        weight: int,
        timeout: float | None,
        ttl: float,
        label: str,
    ) -> None:
        for what, seconds in (("timeout", timeout or 0), ("ttl", ttl)):
            if not 0 <= seconds <= 2_000_000:
                raise PermitsError(f"{what} is {seconds}: use 0 to 2,000,000 seconds")
        self._name = name
        self._limit = limit
        self._timeout = timeout
        self._ttl = ttl
        self._ancestors = [id for id in os.environ.get(LEASE_VARIABLE, "").split(",") if id]
        self._params = {"pool": name or TURN_POOL, "weight": weight, "label": label[:200]}
        self._work: Work | None = None
        self._why = "as given"

    def env(self, base: Mapping[str, str] | None = None) -> dict[str, str]:
        """`base`, by default os.environ, for a process that works under this permit.

        If that process asks for the same pool, it uses this permit instead of waiting for it.
        """
        if self._work is None:
            raise PermitsError("env() is for use inside the `with` block")
        lineage = ",".join([*self._ancestors, self._work.id])
        return {**(os.environ if base is None else base), LEASE_VARIABLE: lineage}

    def __enter__(self) -> Self:
        return self._enter(None)

    def __exit__(self, *_: object) -> None:
        if self._work:
            shared_link().end(self._work)
            self._work = None

    async def __aenter__(self) -> Self:
        import asyncio  # Imported here, so that a waiting `run` does not pay for it in memory.

        work = self._open()
        try:
            limit = self._limit
            if limit is None:
                limit, self._why = await asyncio.to_thread(default_limit, self._name)
            self._ask(work, limit)
            granted = asyncio.wrap_future(work.granted)
            while not (await asyncio.wait([granted], timeout=_POLL))[0]:
                _check_deadline(work)
            granted.result()
        except BaseException:
            self.__exit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def _enter(self, tell: Callable[[str], None] | None) -> Self:
        work = self._open()
        try:
            limit = self._limit
            if limit is None:
                limit, self._why = default_limit(self._name)
            self._ask(work, limit)
            told = None
            # The wait is cut into short ones, because Windows delivers Ctrl-C only between them.
            while not wait([work.granted], _POLL).done:
                _check_deadline(work)
                if tell:
                    shared_link().ask_place(work)
                    if work.place and work.place != told:
                        told = work.place
                        tell(f"{told}. The limit is {limit}: {self._why}.")
            work.granted.result()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _open(self) -> Work:
        if self._work:
            raise PermitsError("this permit is in use; call turn() or pool() for each `with`")
        deadline = None if self._timeout is None else time.monotonic() + self._timeout
        self._work = Work(shared_link().next_ticket(), self._ttl, deadline)
        return self._work

    def _ask(self, work: Work, limit: int) -> None:
        work.params.update(self._params, limit=limit, ancestors=self._ancestors)
        shared_link().begin(work)

    def _started(self, pid: int) -> None:
        """Have the sidecar count the process `pid` until it exits, even if this one is killed."""
        if self._work:
            shared_link().started(self._work, pid)


def _check_deadline(work: Work) -> None:
    if work.deadline is not None and time.monotonic() > work.deadline + _GRACE:
        raise PermitTimeoutError("timed out waiting for the sidecar to answer")
