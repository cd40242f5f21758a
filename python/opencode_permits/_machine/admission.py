"""Keeps the scheduler's picture of the machine true.

Theory of operation: a command that was granted holds its weight as permits. Whatever else uses the
machine is *spent* in the same pools: light commands, leftovers, and under "auto" other programs.
Every sample, start and end leads to `_review`, which works out the weights and rooms again and
hands them to the scheduler as one change. So when a call ends, its weight passes from held to
spent with no grant in between, and only the next sample says whether it has really gone.
"""

import asyncio
from contextlib import suppress
from functools import cache

from .._config.amounts import size_in_bytes
from .._facts import Call
from .._pools import BUDGET, FREE_MEMORY, MACHINE_POOLS
from .._scheduler import Alarm, Priority, Scheduler, Stage, Timing, Work
from .._store.store import Store
from .command import Command, Project
from .commands import Commands
from .expectations import Costs
from .guard.job import Job
from .guard.keeper import Guard
from .guard.leftovers import Leftovers
from .names import Identity, Name
from .passing import excuse
from .rooms import kind_rooms, machine_rooms
from .run import Run
from .survey import Survey
from .system.source import Sample, Source
from .timing import resumes_in
from .tools import Helpers, kind_of_tool
from .trees import Tree
from .watch import PATIENCE, Watch

_TICK = 0.2
# Samples are taken less often while nothing waits and no command is this young.
_YOUNG = 10.0
_QUIET_TICK = 1.0
_LEFTOVERS_TICK = 5.0


def identify(call: Call, project: Project) -> Identity:
    """Its kind is empty if the call takes no part of the machine."""
    if call.deferred or not project.options.machine.is_on:
        return Identity()
    if call.command is None:
        return Identity(kind_of_tool(call) or "")
    from .kinds import kind_of  # loads a parser, which would slow the sidecar's start

    return kind_of(call.command, project.folder, call.workdir)


class MachinePools:
    def __init__(self, scheduler: Scheduler, store: Store, source: Source) -> None:
        self.repository_of = source.repository_of
        self.free = source.free
        self._scheduler = scheduler
        self._clock = scheduler.clock
        self._source = source
        self._watch = Watch(self._clock, source, self._hosts, self._sampled)
        self._costs = Costs(store)
        self.survey = Survey()
        self._helpers = Helpers()
        self._commands = Commands(
            self._costs, self.survey, lambda: bool(scheduler.overrides.get(BUDGET))
        )
        self._projects: set[Project] = set()
        self.guard = Guard(scheduler, store, self._costs, source, self.survey, anyone=self)
        self.leftovers = Leftovers(self.guard, self._clock, source, audience=self)
        self._checks: dict[str, asyncio.Task[None]] = {}
        self._closed_until: float | None = None
        self._next_tick: Alarm | None = None
        self._has_sampled = asyncio.Event()
        if self.guard.jobs:
            self._tick_soon()

    def open(self, project: Project) -> None:
        """Call after each change to its options too."""
        self._projects.add(project)
        if project.options.machine.is_on:
            self._watch.at_once()  # so that its first command need not wait for psutil to load

    def close(self, project: Project) -> None:
        self._projects.discard(project)

    def alert(self, message: str) -> None:
        for project in self._projects:
            project.alert(message)

    def note(self, session: str, id: str, text: str) -> None:
        """Only the project that has the session takes any notice."""
        for project in self._projects:
            project.note(session, id, text)

    async def find_inherited_jobs(self) -> None:
        """What an earlier sidecar left has no processes until the first sample."""
        if self.guard.jobs and not self._has_sampled.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_sampled.wait(), PATIENCE)

    def timing(self, work: Work, identity: Identity, project: Project) -> Timing | None:
        return self._commands.timing(work, identity.name_in(project.repository))

    def is_light(self, call: Call, identity: Identity, project: Project) -> bool:
        """A shell command of a new kind is not, until it has been measured."""
        if not identity.kind:
            return True
        kind = self._commands.kind(identity.name_in(project.repository))
        return kind.expected.is_light and (call.command is None or kind.known is not None)

    def resumes_in(self) -> dict[Job, float]:
        """About how many seconds each paused command has to wait, where there is a basis."""
        jobs, now = self.guard.jobs.values(), self._clock.now()
        return resumes_in(jobs, self._costs, self._commands.crowding, now)

    async def admit(
        self, work: Work, call: Call, identity: Identity, project: Project
    ) -> Stage | None:
        """The last stage of a call. Call `started` afterwards, unless the stage is given back."""
        command = self._commands.of(work) or self._add(work, call, identity, project)
        # A shell command keeps even an empty stage, since its kind may yet prove heavy.
        if command is None or not (command.claims or command.is_shell):
            return None
        stage = self._scheduler.ask(work, lambda: command.claims, held=work.already_running)
        if stage.waiting:
            self._make_way()
        await self._scheduler.wait(work, stage)
        return stage

    def started(self, work: Work, call: Call, project: Project) -> None:
        if command := self._commands.of(work):
            self._commands.start(command, self._run_of(work, call))
            self._changed(command)
        self._guard(work, call, project)

    def update(self, work: Work, call: Call, identity: Identity, project: Project) -> None:
        """Call after any change to a call or to its options, and then refresh its work."""
        command = self._commands.of(work)
        if command and not identity.kind:
            self._commands.remove(command)
            command.claims = ()
        elif command:
            command.call = call
            self._commands.weigh(command, self._clock.now())
        elif work.admitted and (added := self._add(work, call, identity, project)):
            self._scheduler.ask(work, lambda: added.claims, held=True)
            self._commands.start(added, self._run_of(work, call))
        if work.admitted:
            self._guard(work, call, project)

    def ended(self, work: Work) -> None:
        command = self._commands.of(work)
        # If the work was sent again before this end, the job under its id is the new work's.
        if work.id in self.guard.jobs and self._commands.started.get(work.id) in (None, command):
            self.guard.ended(str(work.id))
            self._tick_soon()
        if command and command.run:
            command.run.over_at = self._clock.now()
            if (command.claims or command.is_trial) and self._commands.queued:
                self._watch.at_once()
            self._changed(command)
        elif command:
            self._commands.remove(command)

    def forget(self, name: str) -> None:
        """Forget what commands cost, if a person names one of the machine's pools."""
        if name in MACHINE_POOLS:
            self._costs.forget()
            for kind in self._commands.kinds():
                kind.known = None

    def _add(self, work: Work, call: Call, identity: Identity, project: Project) -> Command | None:
        if not identity.kind:
            return None
        name, now = identity.name_in(project.repository), self._clock.now()
        if not identity.files:
            self._costs.confirm(name)
        elif self._costs.public(name) != name.kind and name.kind not in self._checks:
            self._checks[name.kind] = asyncio.create_task(self._confirm(name, identity, project))
        command = Command(work, self._commands.kind(name), call, project, asked=now)
        command.teaches = not work.began_unseen
        command.is_urgent = self._scheduler.priority_of(work) is Priority.HIGH
        command.alone = self._costs.was_stopped(name)
        self._commands.add(command, now, self.guard.room(project.options.machine))
        if command.is_shell or command.claims:
            self._close_if_stale()
        self._changed(command)
        return command

    async def _confirm(self, name: Name, identity: Identity, project: Project) -> None:
        """No command waits for this, since a disk can be slow. Only storing its kind does."""
        try:
            if await self._source.all_exist(identity, project.path):
                self._costs.confirm(name)
        finally:
            del self._checks[name.kind]

    def _run_of(self, work: Work, call: Call) -> Run:
        """Brings it up to date too. Work that is sent again goes on with the run of its job."""
        keepers = self._commands.of(work), self.guard.jobs.get(str(work.id))
        run = next((each.run for each in keepers if each and each.run), Run(self._clock.now()))
        run.follow(call, self._clock.now())
        return run

    def _guard(self, work: Work, call: Call, project: Project) -> None:
        run = self._run_of(work, call)
        if call.deferred or (call.command is None and work.id not in self.guard.jobs):
            self.guard.ended(str(work.id))
            return
        command = self._commands.of(work)
        name = command.kind.name if command else Name("", project.repository)
        self.guard.follow(work, call, run, name, project.options.machine, project)
        if command:
            self._watch.beware(self.guard.margin())
        if self.guard.jobs:
            self._tick_soon()

    def _hosts(self) -> set[int]:
        """The opencodes that may have started a process for a tool."""
        return {each.project.pid for each in self._tools() if each.project.pid}

    def _tools(self) -> list[Command]:
        return [each for each in self._commands.started.values() if not each.is_shell]

    def _runs(self) -> dict[str, Run]:
        runs = {str(id): each.run for id, each in self._commands.started.items() if each.run}
        return runs | {id: job.run for id, job in self.guard.jobs.items()}

    def _changed(self, command: Command) -> None:
        # A light one can wait for the next sample. Hundreds may come at once.
        if command.claims or command.is_trial:
            self._review()
        self._tick_soon()

    def _tick_soon(self) -> None:
        if self._next_tick is None or self._next_tick.when > self._clock.now() + _TICK:
            self._clock.cancel(self._next_tick)
            self._next_tick = self._clock.call_later(_TICK, self._tick)

    def _close_if_stale(self) -> None:
        """Nothing is sampled while no command runs, and the machine may have filled since."""
        now = self._clock.now()
        if now - self.survey.at > _QUIET_TICK and self._closed_until is None:
            self._closed_until = now + PATIENCE
            self._watch.at_once()

    @property
    def _is_closed(self) -> bool:
        return self._closed_until is not None and self._clock.now() < self._closed_until

    def _tick(self) -> None:
        now = self._clock.now()
        if trouble := self._watch.trouble():
            for command in self._commands:
                command.project.warn(
                    f"cannot measure the machine ({trouble}), so it is not guarded"
                )
        # Each sample brings a review too, and that is enough while nobody is held up.
        if trouble or self._commands.queued or self.guard.is_acting:
            self.guard.review()
            self._review()
            self._make_way()
        if self._commands.awaits_trial:
            self._watch.at_once()
        self._next_tick = None
        if period := self._period(now):
            self._next_tick = self._clock.call_later(period, self._tick)
            self._watch.every(period)

    def _period(self, now: float) -> float | None:
        """None when there is nothing to watch."""
        jobs = self.guard.jobs.values()
        is_young = any(now - run.began < _YOUNG for run in self._runs().values())
        if is_young or self._commands.queued or self.guard.is_acting:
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

        self._closed_until = None
        self._has_sampled.set()
        sample = sample._replace(trees=list(self._helpers.assign(sample.trees, self._tools(), at)))
        self.survey.take(sample, at, self._runs(), self._commands.started, is_ours)
        self._commands.finish_those_that_have_gone()
        self.guard.sample(sample.reading, at)
        self._watch.beware(self.guard.margin())
        if self.guard.is_acting:
            self._tick_soon()
        self._review()
        self._make_way()

    def _review(self) -> None:
        changed = self._commands.review(self._clock.now())
        options = (project.options.machine for project in self._projects)
        reserves = (each.reserve for each in options if each.memory == "auto")
        reserve = max(reserves, key=size_in_bytes, default="0KB")
        rooms = machine_rooms(self._commands, reserve)
        if self._is_closed:
            for pool in (BUDGET, FREE_MEMORY):
                rooms[pool] = rooms[pool]._replace(ceiling=0, note="while the machine is measured")
        rooms |= kind_rooms(self._commands, self._clock.now())
        self._scheduler.set_rooms(self, rooms, changed)

    def _make_way(self) -> None:
        if not self._is_closed:
            excused, now = excuse(self._scheduler, self._commands), self._clock.now()
            for command in excused:
                self._commands.weigh(command, now)
            self._scheduler.refresh(command.work for command in excused)
