"""Admits shell commands by the memory and cores that they really use, as docs/machine.md says.

`watch.py` takes samples and `commands.py` shares them out. `kinds.py` learns from them what to
expect, `command.py` turns that into claims and `rooms.py` into rooms, and `pools.py` keeps the
scheduler up to date with both. `impasse.py` says when a command must start though it does not fit.
"""

from .kinds import Costs, Name
from .pools import MachinePools
from .source import RealMachine, Sample, Source

__all__ = ["Costs", "MachinePools", "Name", "RealMachine", "Sample", "Source"]
