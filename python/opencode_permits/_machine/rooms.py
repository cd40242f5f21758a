"""What the machine's pools have of their own: their limits, and what is spent in them."""

from collections import Counter

from .._config.options import size_in_bytes
from .._ledger import PoolKey, Room
from .._pools import BUDGET, CORES, FREE_MEMORY, Wave
from .command import hundredths, megabytes
from .commands import Commands
from .costs import total
from .reading import Reading

# Commands spend much of their time on one core or on the disk, and would leave the rest idle.
_OVERBOOKING = 2


def machine_rooms(commands: Commands, reading: Reading | None, reserve: str) -> dict[PoolKey, Room]:
    started = [command for command in commands.started.values() if command.run]
    unheld = total([commands.rest, *(c.weight for c in started if not c.holds_machine)])
    rooms: dict[PoolKey, Room] = {BUDGET: Room(spent=megabytes(unheld.memory))}
    if reading is None:
        blind = Room(ceiling=1, note="one at a time, since the machine cannot be measured")
        return rooms | {FREE_MEMORY: blind, CORES: blind}

    # All that is in use is spent, but for the holders' part. They count at their weights instead.
    taken: float = reading.total - reading.free
    for command in started:
        used = command.run.use.memory if command.run else 0
        if any(claim.pool == FREE_MEMORY for claim in command.claims):
            taken -= used
        else:
            taken += command.weight.memory - used
    free = Room(max(megabytes(reading.total - size_in_bytes(reserve)), 1), megabytes(max(taken, 0)))
    if reading.pressure:
        note = f"one at a time while the system reports {reading.pressure} pressure"
        free = free._replace(ceiling=1, note=note)
    cores = Room(hundredths(_OVERBOOKING * reading.cores), hundredths(unheld.rounded().cores))
    return rooms | {FREE_MEMORY: free, CORES: cores}


def wave_rooms(commands: Commands) -> dict[PoolKey, Room]:
    # A command that puts itself in the background has not been watched any longer for that.
    gone = Counter(c.wave for c in commands.started.values() if c.over_at is not None)
    waves = {Wave(*kind.name): kind.wave for kind in commands.kinds() if kind.expected.in_waves}
    return {wave: Room(size, gone[wave]) for wave, size in waves.items()}
