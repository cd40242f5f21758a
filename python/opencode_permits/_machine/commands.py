"""Every command that is queued, running or lingering, by kind, and what each teaches at its end."""

from collections.abc import Callable, Iterator

from .._scheduler import Id, Work
from .command import Command
from .costs import Use, total
from .expectations import Costs, Kind, Name
from .system.source import Sample
from .trees import Tree, share_out


class Commands:
    def __init__(self, costs: Costs) -> None:
        self.started: dict[Id, Command] = {}
        self.rest = Use()
        """What light commands and leftovers use."""
        self.sampled_at = float("-inf")
        self._costs = costs
        self._queued: dict[Work, Command] = {}
        self._kinds: dict[Name, Kind] = {}
        self._members: dict[Kind, set[Command]] = {}

    def __bool__(self) -> bool:
        return bool(self._kinds)

    def __iter__(self) -> Iterator[Command]:
        yield from self.started.values()
        yield from self._queued.values()

    @property
    def any_queued(self) -> bool:
        return bool(self._queued)

    def of(self, work: Work) -> Command | None:
        command = self._queued.get(work) or self.started.get(work.id)
        return command if command and command.work is work else None

    def kinds(self) -> list[Kind]:
        return list(self._kinds.values())

    def kind(self, name: Name) -> Kind:
        return self._kinds.get(name) or Kind(name, self._costs.of(name))

    def add(self, command: Command, now: float) -> None:
        self._kinds[command.kind.name] = command.kind
        self._members.setdefault(command.kind, set()).add(command)
        self._queued[command.work] = command
        command.weigh(now, self.sampled_at)

    def start(self, command: Command, now: float) -> None:
        # Work is resent under its old id, as by an opencode that was frozen.
        if earlier := self.started.get(command.work.id):
            self.remove(earlier)
        self.started[command.work.id] = self._queued.pop(command.work)
        command.start(now)

    def remove(self, command: Command) -> None:
        if self._queued.pop(command.work, None) is None:
            del self.started[command.work.id]
        command.stop()
        self._members[command.kind].remove(command)
        if not self._members[command.kind]:
            del self._members[command.kind], self._kinds[command.kind.name]

    def sample(self, sample: Sample, at: float, is_ours: Callable[[Tree], bool]) -> None:
        self.sampled_at = at
        trees, rest = share_out(sample.trees, self.started)
        self.rest = total(tree.use for tree in rest if is_ours(tree))
        for id, command in list(self.started.items()):
            tree = trees.get(str(id))
            command.sample(tree, sample.reading.cores, at)
            if tree is None and command.over_at is not None and command.over_at <= at:
                self._finish(command)

    def review(self, now: float) -> list[Work]:
        """Weigh the commands again. Returns the work of those whose claims have changed."""
        for command in list(self.started.values()):
            if command.run and command.is_new and not command.run.is_new(now):
                command.is_new = False
                command.kind.has_watched(command.run)
            if command.run and command.has_lingered(now):
                self.rest = total([self.rest, command.run.use])
                self._finish(command)
        # There may be very many waiters, and each weighs only what is expected of its kind.
        due = set(self.started.values())
        for kind in self._kinds.values():
            if kind.review():
                due |= self._members[kind]
        return [command.work for command in due if command.weigh(now, self.sampled_at)]

    def _finish(self, command: Command) -> None:
        kind = command.kind
        if command.run and command.is_new:
            kind.has_watched(command.run)
        if command.alone and not command.was_stopped:
            self._costs.survived(kind.name)
        if cost := command.cost():
            self._costs.learn(kind.name, cost)
            kind.usual = self._costs.of(kind.name)
        self.remove(command)
