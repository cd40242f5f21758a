"""Tells the model, the person and the report what the guard has seen and done, each thing once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import structlog

from ..._store.store import Store
from ..._store.tallies import Tally
from ..expectations import Costs
from ..run import State
from . import notes
from .job import Job
from .rules import SMALL, Room

log = structlog.get_logger()


class Audience(Protocol):
    """The project that a job came from."""

    def alert(self, message: str) -> None:
        """Warn the person."""

    def note(self, session: str, id: str, text: str) -> None:
        """For the result of the call `id`. If that has returned, for the session's next result."""


@dataclass(slots=True)
class _Told:
    audience: Audience
    events: set[str] = field(default_factory=set)
    leftovers: Sequence[Job] = ()
    """Those that its note names."""
    named_to: set[str] = field(default_factory=set)
    """The sessions that have heard of it as a leftover."""
    news: object = None
    figures: object = None


class Telling:
    def __init__(self, store: Store, costs: Costs) -> None:
        self._costs = costs
        self._store = store
        self._told: dict[Job, _Told] = {}

    def add(self, job: Job, audience: Audience) -> None:
        self._told.setdefault(job, _Told(audience)).audience = audience

    def remove(self, job: Job) -> None:
        del self._told[job]

    def review(self, jobs: Sequence[Job], room: Room, now: float) -> None:
        left = [job for job in jobs if job.is_left and not job.stop and job.memory >= SMALL]
        for job in jobs:
            job.shown_kind = self._costs.public(job.name)
        for job in jobs:
            told = self._told[job]
            if job.stop:
                self._once(job, "stop", notes.stopped(job))
            elif job.state is State.PAUSED:
                self._once(job, "pause", notes.paused(job))
            elif room(job) < 0 and job.memory > job.cost + SMALL:
                self._once(job, "overrun", notes.outgrew(job))
            # Leftovers may fill the room with no call running. The youngest's session hears of it.
            if left and (job.stop or (job.run.is_awaited and job.kind) or job is left[-1]):
                self._name_leftovers(job, left, room(job) - max(job.cost - job.memory, 0), now)
            if told.events or told.leftovers:
                self._note(job, now)

    def _once(self, job: Job, event: str, message: str) -> None:
        told = self._told[job]
        if event not in told.events:
            told.events.add(event)
            kind = job.shown_kind or "(light)"
            log.warning(f"guard: {event}", kind=kind, peak=round(job.peak))
            self._store.add([Tally("guard", kind, job.name.repository, event)])
            told.audience.alert(message)

    def _name_leftovers(self, job: Job, left: Sequence[Job], room: float, now: float) -> None:
        """Only if they hold a good part of what is missing, and the session has yet to hear."""
        if not (job.stop or 0 < -room <= 4 * sum(each.memory for each in left)):
            return
        names = [self._told[each].named_to for each in left]
        if not all(names):
            self._told[job].audience.alert(notes.crowding(left, now))
        if self._told[job].events or not all(job.session in each for each in names):
            self._told[job].leftovers = left
        for sessions in names:
            sessions.add(job.session)

    def _note(self, job: Job, now: float) -> None:
        """A call can end at any moment, so the shim is kept supplied with the latest text."""
        told = self._told[job]
        news = len(told.events), len(told.leftovers)
        figures = job.peak // 10**7, round(job.paused_for(now))
        # Once its call has returned, each note goes on another result. Then only news counts.
        if news != told.news or (job.run.is_awaited and figures != told.figures):
            told.news, told.figures, outgrown = news, figures, "overrun" in told.events
            text = notes.for_model(job, has_outgrown=outgrown, leftovers=told.leftovers, now=now)
            told.audience.note(job.session, job.id, text)
