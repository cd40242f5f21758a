"""Keeps each project's block current. One asker builds, off the event loop; the rest share it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from .._config.options import PrecacheOptions

if TYPE_CHECKING:
    from .block import Block

BUILD_WAIT = 5.0
_PROJECTS_KEPT = 32


@dataclass
class _Base:
    block: "Block | None" = None
    checked_from: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Bases:
    def __init__(self) -> None:
        self._bases: dict[tuple[Path, str], _Base] = {}
        self._askers = 0

    async def current(
        self, root: Path, options: PrecacheOptions, warn: Callable[[str], None]
    ) -> "Block | None":
        """None, with a warning, if the build fails or is slow: no turn waits on it for long."""
        key = root, options.model_dump_json()
        base = self._bases[key] = self._bases.pop(key, _Base())
        if len(self._bases) > _PROJECTS_KEPT:
            del self._bases[next(iter(self._bases))]
        self._askers += 1
        refresh = asyncio.create_task(self._refresh(base, self._askers, root, options))
        try:
            # Shielded, so that a slow build still serves the next session.
            block = await asyncio.wait_for(asyncio.shield(refresh), BUILD_WAIT)
        except Exception as error:
            cause = str(error) or f"it took over {BUILD_WAIT:.0f} s"
            warn(f"precache could not read the project, so this session goes without: {cause}")
            return None
        for warning in block.warnings:
            warn(warning)
        return block

    async def _refresh(
        self, base: _Base, asker: int, root: Path, options: PrecacheOptions
    ) -> "Block":
        async with base.lock:
            # Only a check that began after the question can have seen every edit before it.
            if base.block is None or base.checked_from < asker:
                began = self._askers
                base.block = await asyncio.to_thread(_up_to_date, base.block, root, options)
                base.checked_from = began
            return base.block


def _up_to_date(block: "Block | None", root: Path, options: PrecacheOptions) -> "Block":
    from .block import build  # keeps pathspec out of the sidecar's start

    return block if block and not block.sources.changed() else build(root, options)
