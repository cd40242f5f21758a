"""Takes one project's tool calls and subagents through their stages."""

from collections.abc import Mapping
from typing import Protocol

from .._config.options import CONTAINER_TOOLS, SUBAGENT_TOOLS, Options
from .._facts import Call, Fact, Subagent
from .._ledger import Claims
from .._pools import Sharing
from .._scheduler import Scheduler, Stage, Work
from . import claims
from .background_shells import BackgroundShells
from .subagents import Subagents


class Project(Protocol):
    """Where the calls come from. Its options and facts may change while one waits."""

    folder: str
    options: Options
    sharing: Sharing | None

    @property
    def facts(self) -> Mapping[Work, Fact]: ...

    async def take_machine(self, work: Work) -> Stage | None:
        """Wait for the call's memory and cores."""


class Calls:
    def __init__(self, scheduler: Scheduler, project: Project) -> None:
        self.subagents = Subagents(scheduler)
        self._scheduler = scheduler
        self._project = project
        self._shells = BackgroundShells(scheduler, project.facts)

    async def admit(self, work: Work, call: Call) -> None:
        project = self._project

        def latest() -> Call:
            fact = project.facts.get(work)
            return fact if isinstance(fact, Call) else call

        def shared() -> Claims:
            if project.sharing is None:
                return ()
            named = claims.pool_claims(project.options, project.folder, latest(), shared=True)
            return project.sharing.of(named)

        def local() -> Claims:
            return claims.pool_claims(project.options, project.folder, latest())

        await self._scheduler.take(work, lambda: claims.step_claims(project.options, latest()))
        if call.tool in SUBAGENT_TOOLS and not call.background:
            self.subagents.start_child(call.session, work)
        if call.tool in CONTAINER_TOOLS:
            return
        if call.shell:
            self._shells.watch()
        while True:
            if not call.shell:
                await self.subagents.take_slot(call.session, work)
            if not (stages := await self._scheduler.take_pools(work, shared, local)):
                continue
            is_fresh = True
            if last := await project.take_machine(work):
                stages.append(last)
                is_fresh = not last.waited or await self._scheduler.may_start(stages)
            if is_fresh and (call.shell or self.subagents.has_slot(call.session)):
                return
            # While this call waited, its shared permits went stale, or its subagent's slot was
            # taken back to end a deadlock. To wait for either with the pools in hand would be the
            # wrong order, so start again.
            self._scheduler.give_back(stages)

    def add_subagent(self, work: Work, subagent: Subagent) -> None:
        """It takes no slot yet: its first request or call does."""

        def wants() -> Claims:
            project = self._project
            return claims.subagent_claims(
                project.options, project.folder, subagent, project.sharing
            )

        self.subagents.add(work, subagent.lineage, wants)

    def update(self, work: Work, call: Call) -> None:
        if call.shell:
            self.subagents.stop(call.session, work)
            self._shells.watch()
