"""Run by plugin-js/sidecar/package.js. Prints the Python of a finished build, or why there is none.

The answer is JSON, whose ASCII survives whatever encoding a pipe has on Windows.
"""

import json
from pathlib import Path

from opencode_permits._errors import PermitsError
from opencode_permits._install.package.cache import Cache
from opencode_permits._install.package.source import Source

try:
    answer = {"python": str(Cache().provide(Source(Path(__file__).parents[1])).python)}
except PermitsError as error:
    answer = {"fault": str(error)}
print(json.dumps(answer))
