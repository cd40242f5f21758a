"""Keeps each project's block current, without holding up the event loop or another project."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING

from .._config.options import PrecacheOptions

if TYPE_CHECKING:
    from .block import Block

BUILD_WAIT = 5.0
_PROJECTS_KEPT = 32


class Bases:
    def __init__(self) -> None:
        self._bases: dict[tuple[Path, str], _Base] = {}

    async def current(
        self, root: Path, options: PrecacheOptions, warn: Callable[[str], None]
    ) -> "Block | None":
        """None, with a warning, if the build fails or is slow: no turn waits on it for long."""
        refresh = self._base(root, options).refresh()
        try:
            # Shielded, since others share it, and a slow build still serves the next session.
            block = await asyncio.wait_for(asyncio.shield(refresh), BUILD_WAIT)
        except Exception as error:
            cause = str(error) or f"it took over {BUILD_WAIT:.0f} s"
            warn(f"precache could not read the project, so this session goes without: {cause}")
            return None
        for warning in block.warnings:
            warn(warning)
        return block

    def _base(self, root: Path, options: PrecacheOptions) -> "_Base":
        key = root, options.model_dump_json()
        base = self._bases.pop(key, None) or _Base(root, options)
        # One that is busy is never forgotten, or its next asker would start a second thread.
        idle = [old for old, each in self._bases.items() if not each.busy]
        for old in idle[:-_PROJECTS_KEPT]:
            del self._bases[old]
        self._bases[key] = base
        return base


class _Base:
    """One project's block. However many ask, one refresh runs and at most one more waits."""

    def __init__(self, root: Path, options: PrecacheOptions) -> None:
        self._root, self._options = root, options
        self._block: Block | None = None
        self._running = asyncio.Lock()
        self._waiting: asyncio.Task[Block] | None = None

    @property
    def busy(self) -> bool:
        return self._running.locked() or self._waiting is not None

    def refresh(self) -> "asyncio.Task[Block]":
        """A refresh that has yet to begin, since a running one may have missed the last edit."""
        self._waiting = self._waiting or asyncio.create_task(self._refresh())
        return self._waiting

    async def _refresh(self) -> "Block":
        async with self._running:
            self._waiting = None
            result: Future[Block] = Future()
            result.set_running_or_notify_cancel()  # A thread cannot be cancelled.
            # Not asyncio's pool of threads, which a few slow projects would fill.
            Thread(target=self._check_or_build, args=[result], daemon=True).start()
            self._block = await asyncio.wrap_future(result)
            return self._block

    def _check_or_build(self, result: "Future[Block]") -> None:
        try:
            from .block import build  # A sidecar without precache starts sooner for not loading it.

            block = self._block
            if block is None or block.stamps.changed():
                block = build(self._root, self._options)
            result.set_result(block)
        except Exception as error:
            result.set_exception(error)
