"""Turns events into tallies for the store. No label gets there: it may be a command or a prompt."""

from collections.abc import Callable

from .._errors import Code
from .._outcome import Meaning, Outcome, Refusal
from .._pools import parse
from .._recent import Recent
from .._scheduler import Scheduler, Stage, Work, events
from .._store.store import Store
from .._store.tallies import NO_POOL, Tally
from .waits import Cause, Waits

# A request that ends this long after a refusal is not counted as its retry.
_RETRY_ENDS_WITHIN = 3600.0


class Recorder:
    def __init__(
        self, scheduler: Scheduler, store: Store, waits: Waits, is_stopping: Callable[[], bool]
    ) -> None:
        self._clock = scheduler.clock
        self._store = store
        # A sidecar that stops ends all its work, which then goes on under the next one.
        self._is_stopping = is_stopping
        self._waits = waits
        self._previous: events.Event | None = None
        # By session and label, which a retry shares with the request that was refused.
        self._refused: Recent[tuple[str | None, str], tuple[str, float]] = Recent()

    def hear(self, event: events.Event) -> None:
        if isinstance(event, events.Queued):
            self._waits.queued(event.stage)
        elif isinstance(event, events.Granted):
            if charged := self._waits.over(event.stage):
                self._waited(event.stage.work, charged, "granted")
        elif isinstance(event, events.Dropped):
            self._dropped(event.stage)
        elif isinstance(event, events.Ended):
            self._ended(event)
        self._waits.moved()
        self._previous = event

    def _dropped(self, stage: Stage) -> None:
        if stage.granted is None:
            if charged := self._waits.over(stage):
                ending = "restart" if self._is_stopping() else _ending(self._outcome_of_wait(stage))
                self._waited(stage.work, charged, ending)
        elif stage.outcome and (refusal := stage.outcome.refusal):
            # The narrowest pool comes first.
            for claim in [c for c in stage.wanted if parse(c.pool).kind == "requests"][:1]:
                self._count_refusal(claim.pool, refusal, claim.limit)

    def _outcome_of_wait(self, stage: Stage) -> Outcome | None:
        """A subagent stops waiting for its slot just after the call that needed it has ended."""
        is_slot = any(parse(claim.pool).kind == "subagent" for claim in stage.wanted)
        if is_slot and isinstance(self._previous, events.Ended):
            return stage.work.outcome or self._previous.outcome
        return stage.work.outcome

    def _waited(self, work: Work, charged: dict[Cause, float], ending: str) -> None:
        total, project = sum(charged.values()), work.about.project or ""
        wait = Tally("project", project, reason=ending, seconds=total, most=total, span=total)
        tallies = [wait]
        if session := work.about.root or work.about.session:
            tallies.append(wait._replace(topic="session", name=session, project=project, reason=""))
        for (pool, set_by, limit), seconds in charged.items():
            share = Tally("pool", pool, reason=set_by, seconds=seconds, most=seconds, span=total)
            tallies.append(share._replace(latest=limit))
        tallies += [Tally("ending", pool, reason=ending) for pool in {c.pool for c in charged}]
        self._store.add(tallies)

    def _ended(self, event: events.Ended) -> None:
        work, outcome, held = event
        if outcome.reclaimed and held and not self._is_stopping():
            self._store.add([Tally("reclaim", parse(held[-1]).family, reason=outcome.reclaimed)])
        if not (self._refused or outcome.refusal):
            return
        request, now = (work.about.session, work.about.label), self._clock.now()
        earlier = self._refused.pop(request, None)
        if earlier and work.admitted and now - earlier[1] < _RETRY_ENDS_WITHIN:
            self._store.add([Tally("retry", earlier[0])])
        if outcome.refusal:
            pool = next((pool for pool in held if parse(pool).kind == "requests"), NO_POOL)
            if pool == NO_POOL:  # so it was not counted when its stage was dropped
                self._count_refusal(pool, outcome.refusal, limit=0)
            if outcome.refusal.meaning is not Meaning.FINAL:
                self._refused[request] = pool, now

    def _count_refusal(self, pool: str, refusal: Refusal, limit: int | None) -> None:
        """`limit` is None if the pool learns its limit."""
        self._store.add([Tally("refusal", pool, reason=refusal.meaning.name.lower(), latest=limit)])


def _ending(outcome: Outcome | None) -> str:
    """Work with no outcome has skipped the wait and goes on, as when a warm-up takes too long."""
    if outcome is None:
        return "granted"
    return "timeout" if outcome.status == Code.TIMED_OUT else "interrupt"
