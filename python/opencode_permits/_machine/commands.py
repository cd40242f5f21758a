"""Every command that is queued, running or lingering, by kind, and what each teaches at its end."""

from collections.abc import Callable, Iterator
from math import inf

from .._scheduler import Id, Timing, Work
from .command import TRIAL, Command
from .costs import total
from .expectations import Costs, Kind
from .names import Name
from .run import Run, State
from .survey import Survey
from .timing import timing_of
from .watch import PATIENCE

# With room to spare, a few of a new kind can do no harm, so they need not wait for the first.
_MOST_TRIALS, _ROOM_FOR_A_TRIAL = 4, 2e9


class Commands:
    def __init__(self, costs: Costs, survey: Survey, has_budget: Callable[[], bool]) -> None:
        """`has_budget` says if a person has set a budget, which holds under "auto" too."""
        self.started: dict[Id, Command] = {}
        self.queued: dict[Work, Command] = {}
        self.survey = survey
        self.crowding = 1.0
        """About how many times as long a busy command takes as it would by itself."""
        self._costs = costs
        self._has_budget = has_budget
        self._had_budget = False
        self._kinds: dict[Name, Kind] = {}
        self._members: dict[Kind, set[Command]] = {}

    def __bool__(self) -> bool:
        return bool(self._kinds)

    def __iter__(self) -> Iterator[Command]:
        yield from self.started.values()
        yield from self.queued.values()

    @property
    def awaits_trial(self) -> bool:
        return any(command.kind.is_untried for command in self.queued.values())

    def of(self, work: Work) -> Command | None:
        command = self.queued.get(work) or self.started.get(work.id)
        return command if command and command.work is work else None

    def kinds(self) -> list[Kind]:
        return list(self._kinds.values())

    def kind(self, name: Name) -> Kind:
        return self._kinds.get(name) or self._costs.kind(name)

    def add(self, command: Command, now: float, room: float) -> None:
        kind = self._kinds[command.kind.name] = command.kind
        members = self._members.setdefault(kind, set())
        # Most tools start nothing, and must not wait to find that out.
        kind.is_untried &= command.is_shell and command.teaches
        trials = min(_MOST_TRIALS, 2 * self.survey.cores, room / _ROOM_FOR_A_TRIAL)
        command.is_trial = kind.is_untried and len(members) + 1 <= max(trials, 1)
        members.add(command)
        self.queued[command.work] = command
        self.weigh(command, now)

    def weigh(self, command: Command, now: float) -> bool:
        return command.weigh(now, self.survey, has_budget=self._has_budget())

    def timing(self, work: Work, name: Name) -> Timing | None:
        command, done = self.of(work), None if work.admitted else 0.0
        if command and command.run:
            stands_still = command.run.is_prompting or command.run.state is State.PAUSED
            done = None if stands_still else command.run.cost.seconds
        return timing_of(
            command.kind.known if command else self._costs.of(name), done, self.crowding
        )

    def start(self, command: Command, run: Run) -> None:
        # Work is sent again under its old id, as by an opencode that was frozen.
        if earlier := self.started.get(command.work.id):
            self.remove(earlier)
        self.started[command.work.id] = self.queued.pop(command.work)
        command.run, command.excused_from = run, frozenset()
        command.kind.runs.append(run)

    def remove(self, command: Command) -> None:
        if self.queued.pop(command.work, None) is None:
            del self.started[command.work.id]
        if command.run:
            command.kind.runs.remove(command.run)
        self._members[command.kind].remove(command)
        if not self._members[command.kind]:
            del self._members[command.kind], self._kinds[command.kind.name]

    def finish_those_that_have_gone(self) -> None:
        """Call after each sample."""
        for command in list(self.started.values()):
            if command.run and command.run.is_over_by(self.survey.at):
                if command.run.tree is None:
                    self._finish(command)
                elif not command.is_shell:  # Such as a language server, which an edit only woke.
                    self.remove(command)

    def review(self, now: float) -> list[Work]:
        """Weigh the commands again. Returns the work of those whose claims have changed."""
        for command in list(self.started.values()):
            if run := command.run:
                # A host can be slow to start the process, and a sample is what shows that it has.
                seen = inf if run.first_seen is None else run.first_seen
                if self.survey.at >= seen + TRIAL or now >= run.began + PATIENCE:
                    command.is_trial = False
                if run.over_at is not None and command.is_leftover(now):
                    self.survey.rest = total([self.survey.rest, run.use])
                    self._finish(command)
        # There may be very many waiters, and each weighs only what is expected of its kind.
        due = set(self if self._has_budget() != self._had_budget else self.started.values())
        self._had_budget = self._has_budget()
        for kind, members in self._members.items():
            was_untried = kind.is_untried
            kind.is_untried = was_untried and any(member.is_trial for member in members)
            if kind.review() or was_untried != kind.is_untried:
                due |= members
        # By what is expected and not by the last sample, so that estimates hold steady.
        running = (c for c in self.started.values() if c.run and c.run.state is State.RUNNING)
        self.crowding = max(
            sum(c.kind.expected.cores for c in running) / (self.survey.cores or inf), 1
        )
        return [command.work for command in due if self.weigh(command, now)]

    def _finish(self, command: Command) -> None:
        kind, cost = command.kind, command.cost()
        if command.alone and command.run and command.run.state is not State.STOPPING:
            self._costs.survived(kind.name)
        # A tool that has never been heavy has nothing to correct, and there are many of them.
        if cost and command.run and (command.is_shell or kind.known or not cost.is_light):
            self._costs.learn(kind.name, cost, command.run.watched_for)
            kind.known = self._costs.of(kind.name)
        self.remove(command)
