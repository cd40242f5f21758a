"""The mark that says of a build that it is whole, when it was last used, and if it is in use."""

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
