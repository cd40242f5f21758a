"""Every command that is queued, running or lingering, by kind, and what each teaches at its end."""

from collections.abc import Callable, Iterator
from math import inf

from .._scheduler import Id, Timing, Work
from .command import TRIAL, Command, Cores
from .costs import Use, total
from .expectations import Costs, Kind, Known
from .names import Name
from .system.source import Sample
from .timing import timing_of
from .tools import Helpers
from .trees import Tree, share_out
from .watch import PATIENCE

# With room to spare, a few of a new kind can do no harm, so they need not wait for the first.
_MOST_TRIALS, _ROOM_FOR_A_TRIAL = 4, 2e9


class Commands:
    def __init__(self, costs: Costs) -> None:
        self.started: dict[Id, Command] = {}
        self.queued: dict[Work, Command] = {}
        self.rest = Use()
        """What light commands and leftovers use."""
        self.sampled_at = float("-inf")
        self.cores = Cores()
        self._crowding = 1.0
        self._costs = costs
        self._helpers = Helpers()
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
        trials = min(_MOST_TRIALS, 2 * self.cores.present, room / _ROOM_FOR_A_TRIAL)
        command.is_trial = kind.is_untried and len(members) + 1 <= max(trials, 1)
        members.add(command)
        self.queued[command.work] = command
        self.weigh(command, now)

    def weigh(self, command: Command, now: float) -> bool:
        return command.weigh(now, self.sampled_at, self.cores)

    def timing(self, work: Work, name: Name) -> Timing | None:
        command, done = self.of(work), None if work.admitted else 0.0
        if command and command.run:
            stands_still = command.call.prompting or command.is_paused
            done = None if stands_still else command.run.cost.seconds
        return self.timing_at(command.kind.known if command else self._costs.of(name), done)

    def timing_at(self, known: Known | None, done: float | None) -> Timing | None:
        slowdown = self._crowding if known and known.usual.is_busy else 1
        return timing_of(known.times if known else (), done, slowdown)

    def start(self, command: Command, now: float) -> None:
        # Work is sent again under its old id, as by an opencode that was frozen.
        if earlier := self.started.get(command.work.id):
            self.remove(earlier)
        self.started[command.work.id] = self.queued.pop(command.work)
        command.start(now)

    def remove(self, command: Command) -> None:
        if self.queued.pop(command.work, None) is None:
            del self.started[command.work.id]
        if command.run:
            command.kind.runs.remove(command.run)
        self._members[command.kind].remove(command)
        if not self._members[command.kind]:
            del self._members[command.kind], self._kinds[command.kind.name]

    def sample(self, sample: Sample, at: float, is_ours: Callable[[Tree], bool]) -> None:
        self.sampled_at, cores = at, sample.reading.cores
        tools = [command for command in self.started.values() if not command.is_shell]
        trees, rest = share_out(self._helpers.assign(sample.trees, tools, at), self.started)
        self.rest = total(tree.use for tree in rest if is_ours(tree))
        wanted = self.rest.cores + sum(tree.use.cores for tree in trees.values())
        # As a `Run` counts them, so that one kind's can be taken off.
        capped = (min(tree.use.cores, cores) for tree in trees.values())
        self.cores = Cores(cores, self.rest.cores + sum(capped))
        for id, command in list(self.started.items()):
            tree = trees.get(str(id))
            # Beside others it gets its share of the cores, where by itself it would get them all.
            alone = max(tree.use.cores, cores) if tree else cores
            command.sample(tree, cores, max(wanted / alone, 1), at)
            if command.over_at is not None and command.over_at <= at:
                if tree is None:
                    self._finish(command)
                elif not command.is_shell:  # Such as a language server, which an edit only woke.
                    self.remove(command)

    def review(self, now: float) -> list[Work]:
        """Weigh the commands again. Returns the work of those whose claims have changed."""
        for command in list(self.started.values()):
            if run := command.run:
                # A host can be slow to start the process, and a sample is what shows that it has.
                seen = inf if run.first_seen is None else run.first_seen
                if self.sampled_at >= seen + TRIAL or now >= run.began + PATIENCE:
                    command.is_trial = False
                if command.over_at is not None and command.is_leftover(now):
                    self.rest = total([self.rest, run.use])
                    self._finish(command)
        # There may be very many waiters, and each weighs only what is expected of its kind.
        due = set(self.started.values())
        for kind, members in self._members.items():
            was_untried = kind.is_untried
            kind.is_untried = was_untried and any(member.is_trial for member in members)
            if kind.review() or was_untried != kind.is_untried:
                due |= members
        # By what is expected and not by the last sample, so that estimates hold steady.
        busy = sum(c.kind.expected.cores for c in self.started.values() if not c.is_paused)
        self._crowding = max(busy / (self.cores.present or inf), 1)
        return [command.work for command in due if self.weigh(command, now)]

    def _finish(self, command: Command) -> None:
        kind, cost = command.kind, command.cost()
        if command.alone and not command.was_stopped:
            self._costs.survived(kind.name)
        # A tool that has never been heavy has nothing to correct, and there are many of them.
        if cost and command.run and (command.is_shell or kind.known or not cost.is_light):
            self._costs.learn(kind.name, cost, command.run.watched_for)
            kind.known = self._costs.of(kind.name)
        self.remove(command)
