"""How a process outside opencode uses the sidecar: the Python client, `run`, `limit`, `stop`.

`permit.py` is the client, and `link.py` keeps its permits alive. `command.py` and `child.py` run a
command under a permit. `listing.py` says what runs, `steering.py` does `limit` and `forget`, and
`stop.py` ends the sidecar. What is imported here stays light, with no pydantic or asyncio, since
every waiting `run` holds it in memory.
"""

from .listing import leases
from .permit import Permit, pool, turn
from .prompt import system_prompt

__all__ = ["Permit", "leases", "pool", "system_prompt", "turn"]
