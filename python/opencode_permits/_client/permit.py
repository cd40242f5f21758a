"""A permit as a context manager, for `with` and for `async with`."""

import os
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Literal, Self, get_args

from .._errors import PermitsError
from .._home import LEASE_VARIABLE
from .limits import limit_in_environment, limit_query, may_share
from .link import link
from .work import Work

TURN_POOL = "turn:machine"

Priority = Literal["high", "normal", "low"]

_POLL = 0.2
# Hundreds of processes may be in line, so each asks for its place at only one poll in this many.
_POLLS_PER_PLACE = 10
_MOST = 2**31 - 1
_MOST_SECONDS = 2_000_000
# A timeout is left to the sidecar, which can say who was in the way. The client gives up by
# itself only this many seconds later, which leaves time for a sidecar to start.
_GRACE = 3.0


class _Default(float):
    """Marks the default TTL, which a config may replace. A TTL that the caller gives is kept."""


_DEFAULT_TTL = _Default(30)


def turn(
    *,
    limit: int | None = None,
    timeout: float | None = None,
    ttl: float = _DEFAULT_TTL,
    label: str = "turn",
    priority: Priority | None = None,
) -> "Permit":
    """A permit for one opencode turn. With no `limit`, the one that `run` would use."""
    return Permit(None, limit, 1, timeout, ttl, label, priority)


def pool(
    name: str,
    *,
    limit: int | None = None,
    weight: int = 1,
    timeout: float | None = None,
    ttl: float = _DEFAULT_TTL,
    label: str | None = None,
    priority: Priority | None = None,
) -> "Permit":
    """`weight` permits of a named pool. With no `limit`, the one in opencode.json, or else 1."""
    if not isinstance(name, str) or not name or ":" in name:
        raise PermitsError(f'the pool name is {name!r}: use one that is not empty and has no ":"')
    return Permit(name, limit, weight, timeout, ttl, label or name, priority)


class Permit:
    """Made by `turn` or `pool`. Entering waits for it; leaving, in any way, releases it.

    If the process dies, its permits are freed even if its children run on.
    """

    def __init__(
        self,
        name: str | None,
        limit: int | None,
        weight: int,
        timeout: float | None,
        ttl: float,
        label: str,
        priority: Priority | None = None,
    ) -> None:
        if not isinstance(label, str):
            raise PermitsError(f"label is {label!r}: use a string")
        if priority not in (None, *get_args(Priority)):
            raise PermitsError(f'priority is {priority!r}: use "high", "normal" or "low"')
        self._name = name
        self._limit = None if limit is None else _count("limit", limit, 0)
        self._timeout = None if timeout is None else _seconds("timeout", timeout, 0)
        self._ttl = _seconds("ttl", ttl, 0.001)
        self._ttl_is_given = ttl is not _DEFAULT_TTL
        weight = _count("weight", weight, 1)
        self._ancestors = [id for id in os.environ.get(LEASE_VARIABLE, "").split(",") if id]
        self._params = {"pool": name or TURN_POOL, "weight": weight, "label": label[:200]}
        if priority:
            self._params["priority"] = priority
        self._work: Work | None = None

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
            link.end(self._work)
            self._work = None

    async def __aenter__(self) -> Self:
        import asyncio  # Imported here, so that a waiting `run` does not pay for it in memory.

        with self._asking() as work:
            granted = asyncio.wrap_future(work.granted)
            if not (await asyncio.wait([granted], timeout=_time_left(work)))[0]:
                raise link.timed_out(work)
            granted.result()
            if work.warning:
                warnings.warn(work.warning, RuntimeWarning, stacklevel=2)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def _enter(self, tell: Callable[[str], None] | None) -> Self:
        with self._asking() as work:
            # Windows delivers Ctrl-C only between waits, and only to the main thread.
            if tell or threading.current_thread() is threading.main_thread():
                _poll(work, tell)
            if not wait([work.granted], _time_left(work)).done:
                raise link.timed_out(work)
            work.granted.result()
            # In here, so that the permit is released if warnings are errors.
            if work.warning and tell:
                tell(work.warning)
            elif work.warning:
                warnings.warn(work.warning, RuntimeWarning, stacklevel=3)
        return self

    @contextmanager
    def _asking(self) -> Iterator[Work]:
        """Puts work in line for the block to wait on, and releases it if the block fails."""
        if self._work:
            raise PermitsError("this permit is in use; call turn() or pool() for each `with`")
        deadline = None if self._timeout is None else time.monotonic() + self._timeout
        params = {**self._params, "ancestors": self._ancestors}
        work = self._work = Work(
            link.next_ticket(), self._ttl, self._ttl_is_given, deadline, params
        )
        try:
            self._choose_limit(work)
            link.begin(work)
            yield work
        except BaseException:
            self.__exit__()
            raise

    def _choose_limit(self, work: Work) -> None:
        if self._limit is not None:
            work.set_limit(self._limit, "as given")
            if self._name and may_share():
                work.limit_query = limit_query(self._name) | {"scopeOnly": True}
        elif found := limit_in_environment(self._name):
            work.set_limit(*found)
        else:
            work.limit_query = limit_query(self._name)

    def _started(self, pid: int) -> None:
        """Have the sidecar count the process `pid` until it exits, even if this one is killed."""
        if self._work:
            link.started(self._work, pid)


def _poll(work: Work, tell: Callable[[str], None] | None) -> None:
    """Returns once the work is answered or out of time. `tell` hears what it waits for."""
    told, polls = None, 0
    while _time_left(work) != 0 and not wait([work.granted], _POLL).done:
        if tell:
            if polls % _POLLS_PER_PLACE == 0 or (work.place is None and polls < _POLLS_PER_PLACE):
                link.ask_place(work)
            if (line := link.waits_for(work)) and line != told:
                tell(told := line)
        polls += 1


def _time_left(work: Work) -> float | None:
    return None if work.deadline is None else max(work.deadline + _GRACE - time.monotonic(), 0)


def _count(what: str, value: object, least: int) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= _MOST:
        return int(value)
    hint = ", or 0 for no limit" if what == "limit" else ""
    raise PermitsError(f"{what} is {value!r}: use a whole number from 1 to {_MOST:,}{hint}")


def _seconds(what: str, value: object, least: float) -> float:
    if isinstance(value, Real) and value <= _MOST_SECONDS and float(value) >= least:
        return float(value)
    raise PermitsError(f"{what} is {value!r}: use {least} to {_MOST_SECONDS:,} seconds")
