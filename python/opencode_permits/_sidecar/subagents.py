"""Subagent slots: who needs one, and when it must be given up so that a child can run.

A subagent *works* while it has a model request or a call that does something itself. It takes
its slot before either, and keeps it in between. It gives the slot up while a foreground child
runs and it does no work of its own. Calls still queued for the step do not count as work: they
may be queued behind that very child.

`run --pool` takes a named pool before its agent asks for a slot, which is the wrong way round.
So a subagent also gives up its slot when it only waits for such a pool and that agent needs it.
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

    def has_slot(self, session: str) -> bool:
        subagent = self._running.get(session)
        return subagent is None or bool(subagent.slot and subagent.slot.held)

    def make_way(self) -> None:
        for subagent in list(self._running.values()):
            slot, working = subagent.slot, subagent.working
            queued = [p for work in working for p in work.permits if not p.held]
            if not (slot and slot.held and queued and len(queued) == len(working)):
                continue
            holders = {holder for p in queued for holder in self._desk.blockers(p.entry)}
            borrowers = (work for h in holders for work in self._desk.lending.borrowers(h))
            waiters = (p for work in borrowers for p in work.permits if not p.held)
            if any(p.entry.claims.keys() & slot.entry.claims for p in waiters):
                self._desk.drop(slot)
                self._desk.dispatch()

    def _review(self, subagent: _Subagent) -> None:
        slot = subagent.slot
        if slot and not subagent.working and (subagent.children or not slot.held):
            self._desk.drop(slot)
