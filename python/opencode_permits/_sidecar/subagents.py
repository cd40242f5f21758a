"""Subagent slots: who needs one, and when it must be given up so that a child can run.

A subagent *works* while it has a model request or a call that does something itself. It takes
its slot before either, and keeps it in between. It gives the slot up while a foreground child
runs and it does no work of its own. Calls still queued for the step do not count as work: they
may be queued behind that very child.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from .._ledger import Claims
from .desk import Desk
from .work import Permit, Work


@dataclass(slots=True)
class _Subagent:
    work: Work
    wants: Callable[[], Claims]
    working: set[Work] = field(default_factory=set)
    children: set[Work] = field(default_factory=set)

    @property
    def slot(self) -> Permit | None:
        return self.work.permits[0] if self.work.permits else None


class Subagents:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._running: dict[str, _Subagent] = {}

    def add(self, work: Work, lineage: list[str], wants: Callable[[], Claims]) -> None:
        # Its oldest ancestor's ticket, so that work that has begun is finished first.
        elders = (self._running[s].work.ticket for s in lineage if s in self._running)
        work.ticket = min([work.ticket, *elders])
        self._running[lineage[-1]] = _Subagent(work, wants)

    async def start_work(self, session: str, work: Work) -> None:
        """Return once the session has its slot. A root session needs none."""
        if (subagent := self._running.get(session)) is None:
            return
        subagent.working.add(work)
        slot = subagent.slot
        if slot and work.restated and not slot.held:
            self._desk.drop(slot)
            slot = None
        if slot is None:
            timeout = self._desk.time_left(work)
            slot = self._desk.ask(
                subagent.work, subagent.wants, timeout=timeout, held=work.restated
            )
            self._desk.dispatch()
        await work.wait_for(slot)

    def start_child(self, session: str, call: Work) -> None:
        if subagent := self._running.get(session):
            subagent.children.add(call)
            self._review(subagent)

    def stop(self, session: str, work: Work) -> None:
        if (subagent := self._running.get(session)) is None:
            return
        if work is subagent.work:
            del self._running[session]
            return
        subagent.working.discard(work)
        subagent.children.discard(work)
        self._review(subagent)

    def _review(self, subagent: _Subagent) -> None:
        slot = subagent.slot
        if slot and not subagent.working and (subagent.children or not slot.held):
            self._desk.drop(slot)
