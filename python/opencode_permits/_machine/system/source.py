"""What must be asked of the machine. The real one is asked in a thread, since it may block."""

import asyncio
import time
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ..reading import Reading
from ..trees import Tree
from .checkouts import repository_of

if TYPE_CHECKING:
    from .processes import Trees


class Sample(NamedTuple):
    reading: Reading
    trees: list[Tree]
    took: float = 0
    """Seconds of CPU time."""


class Source(Protocol):
    async def look(self) -> Sample: ...

    async def repository_of(self, folder: str) -> str: ...


class RealMachine:
    def __init__(self) -> None:
        self._trees: Trees | None = None

    async def look(self) -> Sample:
        return await asyncio.to_thread(self._look)

    async def repository_of(self, folder: str) -> str:
        return await asyncio.to_thread(repository_of, folder)

    def _look(self) -> Sample:
        from . import memory as machine  # keeps psutil out of the sidecar's start
        from . import processes as trees

        self._trees = self._trees or trees.Trees()
        began = time.thread_time()
        before, found, after = machine.read(), self._trees.measure(), machine.read()
        # What the trees use is taken out of what the machine uses. If one grew or ended between
        # the two looks, the other programs would seem smaller than they are.
        reading = after._replace(free=min(before.free, after.free))
        return Sample(reading, found, time.thread_time() - began)
