"""What the machine's pools have of their own: their limits, and what is spent in them."""

from math import inf

from .._ledger import PoolKey, Room
from .._pools import BUDGET, CORES, FREE_MEMORY, KindCores, NewKind
from .command import Command, hundredths, megabytes
from .commands import Commands
from .costs import total
from .expectations import Kind

# A command waits for the cores of other kinds only if they take at most this many times as long.
_COMPARABLE = 3


def machine_rooms(commands: Commands, reserve: str) -> dict[PoolKey, Room]:
    """Holders count by their weights. All other use of a pool goes in its `spent`."""

    def unheld(pool: PoolKey) -> list[Command]:
        started = commands.started.values()
        return [each for each in started if all(claim.pool != pool for claim in each.claims)]

    reading, rest = commands.survey.reading, commands.survey.rest
    memory = total([rest, *(each.weight for each in unheld(BUDGET))]).memory
    cores = total([rest, *(each.weight for each in unheld(CORES))]).rounded().cores
    rooms: dict[PoolKey, Room] = {
        BUDGET: Room(spent=megabytes(memory)),
        CORES: Room(spent=hundredths(cores)),
        FREE_MEMORY: Room(),
    }
    if reading:
        taken = reading.used + sum(c.weight.memory for c in unheld(FREE_MEMORY))
        taken -= sum(each.run.use.memory for each in commands.started.values() if each.run)
        limit = max(megabytes(reading.usable(reserve)), 1)
        rooms[FREE_MEMORY] = Room(limit, megabytes(max(taken, 0)))
    if reading and reading.pressure:
        note = f"one at a time while the system reports {reading.pressure} pressure"
        rooms[FREE_MEMORY] = rooms[FREE_MEMORY]._replace(ceiling=1, note=note)
    return rooms


def kind_rooms(commands: Commands, now: float) -> dict[PoolKey, Room]:
    first_asked: dict[Kind, float] = {}
    for command in commands.queued.values():
        first_asked.setdefault(command.kind, command.asked)
    rooms: dict[PoolKey, Room] = {}
    for kind in commands.kinds():
        seconds = kind.expected.seconds
        if kind.is_untried:
            rooms[NewKind(kind.pool)] = Room(ceiling=0, note="which is being measured")
        # The wait for other kinds is never longer than the command's own time.
        elif now - first_asked.get(kind, -inf) < seconds < inf:
            others = (
                each.weight.cores
                for each in commands.started.values()
                if each.kind is not kind and each.kind.expected.seconds <= _COMPARABLE * seconds
            )
            rooms[KindCores(kind.pool)] = Room(spent=hundredths(sum(others)))
    return rooms
