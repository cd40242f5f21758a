"""Who starts although it does not fit, or although it is not its turn.

One rule ensures progress: a command waits only for commands that are at work, since those will
end. A server, another program, an idle command and the command that started it may never.
One more keeps quick work quick: while long work holds memory, short work that fits passes the line.
"""

from collections.abc import Iterator
from itertools import islice

from .._ledger import Pool
from .._pools import CORES, MACHINE_POOLS
from .._scheduler import Scheduler, Stage
from .command import Command, megabytes
from .commands import Commands
from .costs import HEAVY_MEMORY

# A command that has idled for this long may be waiting for one that is queued behind it.
_IDLE = 30.0
_SHORT = 10.0
# Of a very long line, only so many are looked at.
_LOOKED_AT = 100


def excuse(scheduler: Scheduler, commands: Commands) -> list[Command]:
    """Call often. Returns the waiters that it has excused from a pool."""
    now, excused = scheduler.clock.now(), []
    for key in MACHINE_POOLS:
        if (pool := scheduler.pools.get(key)) and pool.waiting:
            for stage, command in list(_passers(pool, scheduler, commands, now)):
                scheduler.count_turn(stage)
                command.excused_from |= {key}
                excused.append(command)
    return excused


def _passers(
    pool: Pool[Stage], scheduler: Scheduler, commands: Commands, now: float
) -> Iterator[tuple[Stage, Command]]:
    waiters = (
        (stage, command)
        for stage in islice(pool.waiters(), _LOOKED_AT)
        if pool in scheduler.blocked_by(stage) and (command := commands.of(stage.work))
    )
    at_work = _at_work(pool, commands, now)
    if not at_work:
        yield from islice(waiters, 1)
    elif pool.key != CORES and not all(map(_is_short, at_work)):
        # The passers are soon gone, so they do not starve the waiter that the long work holds up.
        holders = {commands.of(lease.work) for lease in pool.holders()}
        takers = holders | {each for each in at_work if each.run is None}
        taken = sum(megabytes(each.weight.memory) for each in takers if each)
        room = pool.limit - pool.room.spent - taken
        for stage, command in waiters:
            weight = megabytes(command.weight.memory)
            if _is_short(command) and weight <= room:
                room -= weight
                yield stage, command


def _is_short(command: Command) -> bool:
    return command.kind.expected.seconds <= _SHORT and not command.alone


def _at_work(pool: Pool[Stage], commands: Commands, now: float) -> list[Command]:
    """Those that take part of the pool, or are about to, and will give it back by themselves."""
    parents = {id for work in commands.queued for id in work.ancestors or ()}
    holders = {lease.work for lease in pool.holders()}

    def takes_part(command: Command) -> bool:
        if command.run is None:
            return pool.key in command.excused_from or command.work in holders
        is_large = command.weight.memory >= HEAVY_MEMORY
        is_heavy = command.kind.expected.is_busy if pool.key == CORES else is_large
        will_end = command.work.id not in parents and not command.is_leftover(now)
        return is_heavy and will_end and command.run.idle_for(now) < _IDLE

    return list(filter(takes_part, commands))
