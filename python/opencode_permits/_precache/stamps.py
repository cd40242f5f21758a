"""Remembers what `stat` said of each path that a build read, so that changes are cheap to find."""

import os
import time
from pathlib import Path

Stamp = tuple[int, int, int, int] | None

# Two writes this close together can leave the same timestamp on a coarse file system.
_TIMESTAMP_GRAIN_NS = 2_000_000_000


class Stamps:
    def __init__(self) -> None:
        self._stamps: dict[str, Stamp] = {}
        self._trusted = True

    def note(self, path: Path) -> None:
        """Call this before reading `path`, so that a change during the read is found later."""
        if str(path.parent) in self._stamps and not os.path.lexists(path):
            return  # Creating it would change its folder, which is checked already.
        stamp = self._stamps.setdefault(str(path), _stamp(str(path)))
        if stamp and abs(time.time_ns() - stamp[0]) < _TIMESTAMP_GRAIN_NS:
            self.distrust()

    def distrust(self) -> None:
        """Says that the next build could differ even if no stamp does."""
        self._trusted = False

    def changed(self) -> bool:
        """True if building again might give other bytes."""
        return not self._trusted or any(_stamp(p) != stamp for p, stamp in self._stamps.items())


def _stamp(path: str) -> Stamp:
    try:
        found = os.stat(path)  # noqa: PTH116 (pathlib would double the cost of a check)
    except OSError:
        return None
    return found.st_mtime_ns, found.st_ctime_ns, found.st_size, found.st_ino
