"""Which releases of opencode the plugin works on."""

from .._config.installed import Version as Version
from .._config.installed import version_of as version_of

# The oldest release of each line on which the end-to-end suite has passed.
OLDEST: dict[int, Version] = {1: (1, 17, 18), 2: (2, 1, 2)}


def dotted(version: Version) -> str:
    return ".".join(map(str, version))
