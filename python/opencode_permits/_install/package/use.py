"""A finished build has a file, READY. Its time is the last use, and a lock on it means in use."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from ..._locks import hold

READY = "opencode-permits.ready"


def keep_own_build() -> None:
    """If this process runs from a build, keep that from being cleared until the process ends."""
    with suppress(OSError):
        hold(os.open(Path(sys.prefix, READY), os.O_RDONLY))
