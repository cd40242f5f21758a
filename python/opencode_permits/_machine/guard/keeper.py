"""Keeps a job for each shell call, feeds the samples to the rules, and signals what they choose."""

from contextlib import suppress
from math import inf
from typing import Any, NamedTuple

from pydantic import ValidationError

from ..._config.amounts import size_in_bytes
from ..._config.options import MachineOptions
from ..._facts import Call
from ..._pools import BUDGET, FREE_MEMORY
from ..._scheduler import Scheduler, Work
from ..._store.store import Store
from ..costs import MB
from ..expectations import Costs
from ..names import Name
from ..reading import Reading
from ..run import Run, State
from ..survey import Survey
from ..system.source import Source
from .job import Job, Stop
from .rules import SMALL, Rules, margin
from .telling import Audience, Telling

# A job has this long to clean up after TERM, unless it grows by `SMALL` meanwhile.
GRACE = 2.0
# One that has outlived KILL by now cannot be ended by us, and must not shield other causes.
_GIVE_UP = 7.0
_LASTS = 30 * 24 * 3600.0


class _Kept(NamedTuple):
    """For the next sidecar. Without it, that could not tell our leftovers from a person's jobs."""

    kind: str
    repository: str
    session: str
    options: dict[str, Any]
    began: float
    paused_for: float
    is_paused: bool
    may_pause: bool = True


class Guard:
    def __init__(
        self,
        scheduler: Scheduler,
        store: Store,
        costs: Costs,
        source: Source,
        survey: Survey,
        anyone: Audience,
    ) -> None:
        """`anyone` hears of the jobs that an earlier sidecar left."""
        self.jobs: dict[str, Job] = {}
        self._scheduler = scheduler
        self._clock = scheduler.clock
        self._store = store
        self._costs = costs
        self._source = source
        self._survey = survey
        self._rules = Rules()
        self._telling = Telling(store, costs)
        self._kept: dict[Job, tuple[State, bool]] = {}
        self._left_paused: set[Job] = set()
        for id, kept, shift in store.recall("job", _Kept):
            with suppress(ValidationError):  # It has an option of a later release.
                self._inherit(id, kept, shift, anyone)

    @property
    def paused(self) -> list[Job]:
        return [job for job in self.jobs.values() if job.state is State.PAUSED]

    @property
    def is_acting(self) -> bool:
        return any(job.state is not State.RUNNING for job in self.jobs.values())

    def follow(
        self,
        work: Work,
        call: Call,
        run: Run,
        name: Name,
        options: MachineOptions,
        audience: Audience,
    ) -> None:
        """Call when a command starts, and after any change to its call or its options."""
        if (job := self.jobs.get(id := str(work.id))) is None:
            if not options.memory:
                return
            job = self._add(id, name, call.session, options, run)
            job.missed_start, job.may_pause = work.began_unseen, not work.allowed
        self._telling.add(job, audience)
        job.options, job.timeout = options, call.timeout
        # A paused process would not act on the TERM with which the host is ending it.
        job.may_pause &= not call.interrupted
        job.may_pause &= bool(options.memory)  # Nobody would resume it once it is removed.
        if job.kind or job.state is State.PAUSED:  # Hundreds of light ones may come at once.
            self.review()
        if not options.memory:
            self._remove(job)

    def ended(self, id: str) -> None:
        if job := self.jobs.get(id):
            job.run.over_at = self._clock.now()
            if job.state is State.PAUSED:
                self.let_run(job)

    def let_run(self, job: Job) -> None:
        """Resume it if it is paused, and never pause it again."""
        job.may_pause = False
        self.review()

    def sample(self, reading: Reading, at: float) -> None:
        """Call once the survey has shared the sample out."""
        for job in list(self.jobs.values()):
            job.sample(at)
            if job.tree and job in self._left_paused:
                self._source.signals.resume(job.tree.processes)
            if job.tree is None and job.run.is_over_by(at):
                self._remove(job)
        self._left_paused.clear()
        jobs, now = list(self.jobs.values()), self._clock.now()
        for job in jobs:
            if job.memory > job.most and not job.stop:
                self._stop(job, free=None)
        is_stopping = any(job.stop and job.tree and now < job.stop.at + _GIVE_UP for job in jobs)
        if (victim := self._rules.victim(jobs, reading)) and not is_stopping:
            self._stop(victim, reading.free)
        self.review()
        for job in jobs:
            if job.tree and job.memory >= SMALL / 2:
                self._source.signals.offer_to_kernel(job.tree.processes)
            if job.tree and job.stop and job.stop.at < now:
                grows = job.memory > job.stop.memory + SMALL
                if grows or now >= job.stop.at + GRACE:
                    self._source.signals.end(job.tree.processes, by_force=True)

    def review(self) -> None:
        """Call often while it `is_acting`. That is what keeps the paused processes paused."""
        jobs, now = list(self.jobs.values()), self._clock.now()
        self._rules.pause_and_resume(jobs, self._room, now)
        paused = [each for job in self.paused if job.tree for each in job.tree.processes]
        if not self._source.signals.keep_paused(paused):
            for job in self.paused:
                job.may_pause = False
                job.resume(now)
        self._telling.review(jobs, self._room, now)
        for job in jobs:
            if job.tree and self._kept.get(job) != (job.state, job.may_pause):
                self._keep(job, now)

    def margin(self) -> float:
        """How much more memory can be taken before the guard must look again."""
        if (reading := self._survey.reading) is None:
            return inf
        return margin(list(self.jobs.values()), self._room, reading, self._clock.now())

    def _room(self, job: Job) -> float:
        return self.room(job.options)

    def room(self, options: MachineOptions) -> float:
        """The bytes that are left of the budget, or above the reserve, as of the last sample."""
        reading, memory = self._survey.reading, options.memory
        if reading is None or not isinstance(memory, str):
            return inf
        if memory == "auto":
            free = self._limit(FREE_MEMORY, reading.usable(options.reserve)) - reading.used
            return min(free, self._limit(BUDGET, inf) - self._survey.memory)
        return self._limit(BUDGET, size_in_bytes(memory)) - self._survey.memory

    def _limit(self, pool: str, configured: float) -> float:
        override = self._scheduler.overrides.get(pool)
        return configured if override is None else override * MB or inf

    def _stop(self, job: Job, free: float | None) -> None:
        now = self._clock.now()
        job.resume(now)
        job.run.state, job.stop = State.STOPPING, Stop(now, job.memory, free)
        if job.kind:
            self._costs.stopped(job.name, job.peak)
        if tree := job.tree:
            # From an alarm, so that the note is on its way before the call can return.
            self._clock.call_later(
                0.01, lambda: self._source.signals.end(tree.processes, by_force=False)
            )

    def _add(self, id: str, name: Name, session: str, options: MachineOptions, run: Run) -> Job:
        known = self._costs.of(name)
        job = Job(id, name, session, options, known and known.usual, run)
        self.jobs[id] = job
        return job

    def _inherit(self, id: str, kept: _Kept, shift: float, anyone: Audience) -> None:
        name, options = Name(kept.kind, kept.repository), MachineOptions(**kept.options)
        job = self._add(id, name, kept.session, options, Run(kept.began + shift))
        job.run.over_at, job.paused_before = self._clock.now(), kept.paused_for
        self._kept[job] = State.RUNNING, kept.may_pause
        self._telling.add(job, anyone)
        job.missed_start, job.may_pause = True, kept.may_pause
        if kept.is_paused:
            self._left_paused.add(job)

    def _keep(self, job: Job, now: float) -> None:
        self._kept[job] = job.state, job.may_pause
        options = job.options.model_dump(by_alias=True, exclude_unset=True)
        pause = job.paused_for(now), job.state is State.PAUSED, job.may_pause
        kept = _Kept(
            self._costs.public(job.name),
            job.name.repository,
            job.session,
            options,
            job.run.started,
            *pause,
        )
        self._store.keep("job", job.id, kept, lasts=_LASTS)

    def _remove(self, job: Job) -> None:
        del self.jobs[job.id]
        self._telling.remove(job)
        if self._kept.pop(job, None):
            self._store.forget("job", job.id)
