"""Subagent slots: who needs one, and when it must be given up so that a child can run.

A subagent is *active* while it has a model request, or a call that does something itself. Those
are the parts of its work. It takes its slot before the first, and keeps it between them. It gives
the slot up while a foreground child runs and it is not active. A call that is still queued for
the step does not make it active, because that call may be queued behind that very child.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from .._ledger import Claims
from .._scheduler import Scheduler, Stage, Work


@dataclass(slots=True)
class _Subagent:
    work: Work
    wants: Callable[[], Claims]
    parts: set[Work] = field(default_factory=set)
    calls_to_children: set[Work] = field(default_factory=set)

    @property
    def slot(self) -> Stage | None:
        return self.work.stages[0] if self.work.stages else None


class Subagents:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._running: dict[str, _Subagent] = {}

    def add(self, work: Work, lineage: list[str], wants: Callable[[], Claims]) -> None:
        # It takes its oldest ancestor's ticket, so that a tree that has begun is finished first.
        elders = (self._running[s].work.ticket for s in lineage if s in self._running)
        work.ticket = min([work.ticket, *elders])
        subagent = self._running[lineage[-1]] = _Subagent(work, wants)
        work.parts = subagent.parts

    async def take_slot(self, session: str, part: Work) -> None:
        """Return once the session has its slot. A root session needs none."""
        if part.outcome or (subagent := self._running.get(session)) is None:
            return
        subagent.parts.add(part)
        if part.already_running and subagent.slot and subagent.slot.waiting:
            # This part is running already, so the slot must be counted and not waited for.
            self._scheduler.force(subagent.slot)
        slot = subagent.slot or self._scheduler.ask(
            subagent.work, subagent.wants, held=part.already_running
        )
        await self._scheduler.wait(part, slot)

    def has_slot(self, session: str) -> bool:
        subagent = self._running.get(session)
        return subagent is None or bool(subagent.slot and subagent.slot.held)

    def start_child(self, session: str, call: Work) -> None:
        if subagent := self._running.get(session):
            subagent.calls_to_children.add(call)
            self._give_up_unused_slot(subagent)

    def stop(self, session: str, work: Work) -> None:
        if (subagent := self._running.get(session)) is None:
            return
        if work is subagent.work:
            del self._running[session]
            return
        subagent.parts.discard(work)
        subagent.calls_to_children.discard(work)
        self._give_up_unused_slot(subagent)

    def _give_up_unused_slot(self, subagent: _Subagent) -> None:
        slot = subagent.slot
        if slot and not subagent.parts and (subagent.calls_to_children or slot.waiting):
            self._scheduler.drop(slot)
