"""A permit as a context manager, for `with` and for `async with`."""

import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from typing import Self

from .._errors import PermitsError, PermitTimeoutError
from .limits import default_limit
from .link import Hold, shared_link

LEASE_VARIABLE = "OPENCODE_PERMITS_LEASE"
TURN_POOL = "turn:machine"

_POLL = 0.2
# The sidecar enforces a timeout, and can say who was in the way. This lets it start and do so.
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
        self._hold: Hold | None = None
        self._why = "as given"

    def env(self, base: Mapping[str, str] | None = None) -> dict[str, str]:
        """`base`, by default os.environ, for a process that works under this permit.

        If that process asks for the same pool, it uses this permit instead of waiting for it.
        """
        if self._hold is None:
            raise PermitsError("env() is for use inside the `with` block")
        lineage = ",".join([*self._ancestors, self._hold.id])
        return {**(os.environ if base is None else base), LEASE_VARIABLE: lineage}

    def __enter__(self) -> Self:
        return self._enter(None)

    def __exit__(self, *_: object) -> None:
        if self._hold:
            shared_link().remove(self._hold)
            self._hold = None

    async def __aenter__(self) -> Self:
        import asyncio  # `run` does without it, and so without its memory

        hold = self._open()
        try:
            limit = self._limit
            if limit is None:
                limit, self._why = await asyncio.to_thread(default_limit, self._name)
            self._ask(hold, limit)
            granted = asyncio.wrap_future(hold.granted)
            while not (await asyncio.wait([granted], timeout=_POLL))[0]:
                _check_deadline(hold)
            granted.result()
        except BaseException:
            self.__exit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def _enter(self, tell: Callable[[str], None] | None) -> Self:
        hold = self._open()
        try:
            limit = self._limit
            if limit is None:
                limit, self._why = default_limit(self._name)
            self._ask(hold, limit)
            told = None
            # In short waits, because Windows delivers Ctrl-C only between them.
            while not wait([hold.granted], _POLL).done:
                _check_deadline(hold)
                if tell:
                    shared_link().ask_place(hold)
                    if hold.place and hold.place != told:
                        told = hold.place
                        tell(f"{told}. The limit is {limit}: {self._why}.")
            hold.granted.result()
        except BaseException:
            self.__exit__()
            raise
        return self

    def _open(self) -> Hold:
        if self._hold:
            raise PermitsError("this permit is in use; call turn() or pool() for each `with`")
        deadline = None if self._timeout is None else time.monotonic() + self._timeout
        self._hold = Hold(self._ttl, deadline)
        return self._hold

    def _ask(self, hold: Hold, limit: int) -> None:
        hold.params.update(self._params, limit=limit, ancestors=self._ancestors)
        shared_link().add(hold)

    def _started(self, pid: int) -> None:
        """Keep counting this process, even if ours is killed."""
        if self._hold:
            shared_link().started(self._hold, pid)


def _check_deadline(hold: Hold) -> None:
    if hold.deadline is not None and time.monotonic() > hold.deadline + _GRACE:
        raise PermitTimeoutError("timed out waiting for the sidecar to answer")
