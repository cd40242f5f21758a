"""Keeps the scheduler's picture of the machine true.

Theory of operation: a command that was granted holds its weight as permits. Whatever else uses the
machine is *spent* in the same pools: light commands, leftovers, and under "auto" other programs.
Every sample, start and end leads to `_review`, which works out the weights and rooms again and
hands them to the scheduler as one change. So when a call ends, its weight passes from held to
spent with no grant in between, and only the next sample says whether it has really gone.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Protocol

from .._config.options import MachineOptions, size_in_bytes
from .._facts import Call
from .._ledger import Claims, PoolKey, Room
from .._pools import MACHINE_POOLS
from .._scheduler import Alarm, Scheduler, Work
from .._store.store import Store
from .command import Command
from .commands import Commands
from .expectations import Costs, Name
from .guard.job import State
from .guard.keeper import Guard
from .guard.telling import Audience
from .impasse import Impasse
from .reading import Reading
from .rooms import machine_rooms, wave_rooms
from .system.source import Sample, Source
from .trees import Tree
from .watch import PATIENCE, Watch

_TICK = 0.2
# Samples are taken less often while nothing waits and no command is this young.
_YOUNG = 10.0
_QUIET_TICK = 1.0
_LEFTOVERS_TICK = 5.0
_STALE_AFTER = 1.0


class Project(Audience, Protocol):
    def warn(self, message: str) -> None:
        """Unlike `alert`, it says the same thing only once."""


class MachinePools:
    def __init__(self, scheduler: Scheduler, store: Store, source: Source) -> None:
        self.repository_of = source.repository_of
        self._scheduler = scheduler
        self._clock = scheduler.clock
        self._watch = Watch(self._clock, source, self._sampled)
        self._costs = Costs(store)
        self._commands = Commands(self._costs)
        self._projects: dict[Project, MachineOptions] = {}
        self.guard = Guard(scheduler, store, self._costs, source, anyone=self)
        self._guard_later: dict[Work, Callable[[], None]] = {}
        self._reading: Reading | None = None
        self._closed_until: float | None = None
        self._impasse = Impasse(scheduler, self._commands)
        self._rooms: dict[PoolKey, Room] = {}
        self._next_tick: Alarm | None = None
        if self.guard.jobs:
            self._tick_soon()

    def configure(self, project: Project, options: MachineOptions | None) -> None:
        """None when the project has gone."""
        self._projects.pop(project, None)
        if options and options.is_on:
            self._projects[project] = options
            self._watch.at_once()  # so that its first command can tell how long memory has been low

    def alert(self, message: str) -> None:
        for project in self._projects:
            project.alert(message)

    def note(self, session: str, id: str, text: str) -> None:
        """Only the project that has the session takes any notice."""
        for project in self._projects:
            project.note(session, id, text)

    def track(
        self, work: Work, call: Call, name: Name, options: MachineOptions, project: Project
    ) -> None:
        """Call before a call's `claims` are asked for, and after any change to it or its options.

        `name` has no kind if the call takes no part of the machine.
        """
        command = self._commands.of(work)
        if command and command.kind.name != name:
            self._commands.remove(command)
            command = None
        if command:
            command.call, command.options = call, options
            command.weigh(self._clock.now(), self._commands.sampled_at)
        elif name.kind:
            command = Command(work, self._commands.kind(name), call, options, project.warn)
            command.teaches = not (work.admitted or work.already_running)
            command.alone = self._costs.was_stopped(name)
            self._commands.add(command, self._clock.now())
            if command.holds_machine:
                self._close_if_stale()
            if work.admitted:
                self._commands.start(command, self._clock.now())
            self._changed(command)
        self._guard_later.pop(work, None)
        if call.deferred or (call.command is None and work.id not in self.guard.jobs):
            self.guard.ended(str(work.id))
        elif work.admitted:
            self._guard(work, call, name, options, project)
        else:
            self._guard_later[work] = partial(self._guard, work, call, name, options, project)

    def claims(self, work: Work) -> Claims:
        command = self._commands.of(work)
        return command.claims if command else ()

    def started(self, work: Work) -> None:
        if command := self._commands.of(work):
            self._commands.start(command, self._clock.now())
            self._changed(command)
        if guard := self._guard_later.pop(work, None):
            guard()

    def ended(self, work: Work) -> None:
        self._guard_later.pop(work, None)
        if work.id in self.guard.jobs:
            self.guard.ended(str(work.id))
            self._tick_soon()
        command = self._commands.of(work)
        if command and command.run is None:
            self._commands.remove(command)
        elif command:
            command.over_at = self._clock.now()
            if command.claims and self._commands.any_queued:
                self._watch.at_once()
            self._changed(command)

    def forget(self, name: str) -> None:
        """Forget what commands cost, if a person has reset one of the machine's pools."""
        if name in MACHINE_POOLS:
            self._costs.forget()
            for kind in self._commands.kinds():
                kind.usual = None

    def _guard(
        self, work: Work, call: Call, name: Name, options: MachineOptions, project: Project
    ) -> None:
        self.guard.follow(work, call, name, options, project)
        if name.kind:
            self._watch.beware(self.guard.margin())
        if self.guard.jobs:
            self._tick_soon()

    def _changed(self, command: Command) -> None:
        if command.claims:  # A light one can wait for the next tick. Hundreds may come at once.
            self._review()
        self._tick_soon()

    def _tick_soon(self) -> None:
        if self._next_tick is None or self._next_tick.when > self._clock.now() + _TICK:
            self._clock.cancel(self._next_tick)
            self._next_tick = self._clock.call_later(_TICK, self._tick)

    def _close_if_stale(self) -> None:
        """Nothing is sampled while no command runs, and the machine may have filled since."""
        now = self._clock.now()
        if now - self._commands.sampled_at > _STALE_AFTER and self._closed_until is None:
            self._closed_until = now + PATIENCE
            self._watch.at_once()

    @property
    def _is_closed(self) -> bool:
        return self._closed_until is not None and self._clock.now() < self._closed_until

    def _tick(self) -> None:
        now = self._clock.now()
        if trouble := self._watch.trouble():
            for command in self._commands:
                command.warn(f"cannot measure the machine ({trouble}), so commands weigh a guess")
        self.guard.review()
        self._review()
        self._make_way()
        self._next_tick = None
        if period := self._period(now):
            self._next_tick = self._clock.call_later(period, self._tick)
            self._watch.every(period)

    def _period(self, now: float) -> float | None:
        """None when there is nothing to watch."""
        jobs = self.guard.jobs.values()
        runs = [job.run for job in jobs] + [c.run for c in self._commands.started.values() if c.run]
        is_young = any(now - run.began < _YOUNG for run in runs)
        if is_young or self._commands.any_queued or self.guard.is_acting:
            return _TICK
        if self._commands or not all(job.is_leftover(now) for job in jobs):
            return _QUIET_TICK
        return _LEFTOVERS_TICK if jobs else None

    def _sampled(self, sample: Sample, at: float) -> None:
        @cache
        def turns() -> set[object]:
            return {stage.work.id for stage in self._scheduler.stages if not stage.work.about.tool}

        def is_ours(tree: Tree) -> bool:
            """Whether it counts against a budget: an agent's command started it."""
            is_known = any(id in self.guard.jobs for id in tree.leases)
            return is_known or (tree.shares_home and tree.leases[-1] not in turns())

        self._reading, self._closed_until = sample.reading, None
        self._commands.sample(sample, at, is_ours)
        self.guard.sample(sample, at, is_ours)
        self._watch.beware(self.guard.margin())
        if self.guard.is_acting:
            self._tick_soon()
        self._impasse.sample(self._review(), at)
        self._make_way()

    def _review(self) -> dict[PoolKey, Room]:
        for id, command in self._commands.started.items():
            if job := self.guard.jobs.get(str(id)):
                command.is_paused, command.was_stopped = job.state is State.PAUSED, bool(job.stop)
        changed = self._commands.review(self._clock.now())
        reserves = (each.reserve for each in self._projects.values() if each.memory == "auto")
        reserve = max(reserves, key=size_in_bytes, default="0KB")
        rooms = machine_rooms(self._commands, self._reading, reserve)
        if self._is_closed:
            for pool in MACHINE_POOLS:
                rooms[pool] = rooms[pool]._replace(ceiling=0, note="while the machine is measured")
        self._rooms = rooms | wave_rooms(self._commands)
        self._scheduler.set_rooms(self, self._rooms, changed)
        return rooms

    def _make_way(self) -> None:
        """Widen the rooms for an instant, for commands that would otherwise wait for too long.

        The ledger then chooses who goes, so the order of waiters holds here as anywhere.
        """
        if not self._is_closed:
            for wider in self._impasse.ways_out(self._rooms):
                self._scheduler.set_rooms(self, {**self._rooms, **wider})
