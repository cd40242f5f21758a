"""What must be asked of the machine. The real one is asked in a thread, since it may block."""

import asyncio
import time
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ..names import Identity
from ..reading import Reading
from ..trees import Tree
from .checkouts import all_exist, repository_of

if TYPE_CHECKING:
    from .memory import Gauge
    from .processes import Trees


class Sample(NamedTuple):
    reading: Reading
    trees: list[Tree]
    took: float = 0
    """Seconds of CPU time."""


class Signals(Protocol):
    """Each takes the `processes` of trees, and returns at once."""

    def keep_paused(self, processes: Sequence[Any]) -> bool:
        """Pause these, and resume all others. False if it cannot promise that the pause will end.

        A pause lapses within seconds unless this is called again.
        """

    def resume(self, processes: Sequence[Any]) -> None: ...

    def end(self, processes: Sequence[Any], *, by_force: bool) -> None: ...

    def offer_to_kernel(self, processes: Sequence[Any]) -> None:
        """If memory runs out before we act, have the system kill these first."""


class Source(Protocol):
    @property
    def signals(self) -> Signals: ...

    async def free(self) -> int:
        """Only the free memory, which costs far less than a sample."""

    async def look(self, hosts: set[int]) -> Sample:
        """`hosts` are the opencodes whose own children are measured too."""

    async def all_exist(self, identity: Identity, path: str) -> bool: ...

    async def repository_of(self, folder: str) -> str: ...


class RealMachine:
    def __init__(self) -> None:
        self._trees: Trees | None = None
        self._memory: Gauge | None = None

    @cached_property
    def signals(self) -> Signals:
        from . import signals

        return signals.Signals()

    async def free(self) -> int:
        from . import memory

        return (await asyncio.to_thread(memory.total_and_free))[1]

    async def look(self, hosts: set[int]) -> Sample:
        return await asyncio.to_thread(self._look, hosts)

    async def all_exist(self, identity: Identity, path: str) -> bool:
        return await asyncio.to_thread(all_exist, identity.files, identity.folders, path)

    async def repository_of(self, folder: str) -> str:
        return await asyncio.to_thread(repository_of, folder)

    def _look(self, hosts: set[int]) -> Sample:
        from . import memory, processes  # keeps psutil out of the sidecar's start

        self._trees = self._trees or processes.Trees()
        self._memory = self._memory or memory.Gauge()
        began = time.thread_time()
        (_, before), found, after = (
            memory.total_and_free(),
            self._trees.measure(hosts),
            self._memory.read(),
        )
        # What the trees use is taken out of what the machine uses. If one grew or ended between
        # the two looks, the other programs would seem smaller than they are.
        reading = after._replace(free=min(before, after.free))
        return Sample(reading, found, time.thread_time() - began)
