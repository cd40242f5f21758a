"""Tells a person that their session waits, and for what: a toast once, and then a status line.

Lines are written at most twice a second, and only after something has happened or while an
estimate counts down. Otherwise a queue that stands still costs nothing, however long it is.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol

from .._scheduler import Alarm, Scheduler, Stage, events
from .._scheduler.pausing import PAUSE
from .reasons import Reasons, what

PERIOD = 0.5
NOTICE_AFTER = 2.0
# Each toast is a message of its own, so a thousand at once would hold up other clients.
_TOASTS_AT_ONCE = 10
_MOST_ROWS = 3
# Each grant changes every waiter's place in line, so many sessions' lines are written less often.
_SESSIONS_A_SECOND = 400
_MOVES_A_QUEUE = events.Queued, events.Granted, events.Dropped


class Screen(Protocol):
    def toast(self, session: str, line: str) -> None: ...

    def show_waiting(self, lines: dict[str, str]) -> None:
        """Replaces all the status lines, by session."""

    def redraw(self) -> None: ...


@dataclass
class _Audience:
    screen: Screen
    # By root session, in the order of queueing. A dict is used as an ordered set.
    waiters: dict[str, dict[Stage, None]] = field(default_factory=dict)
    lines: dict[str, str] = field(default_factory=dict)
    toasted: set[str] = field(default_factory=set)
    is_stale: bool = False
    rests_until: float = 0


class Notices:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._audiences: dict[object, _Audience] = {}
        self._next_look: Alarm | None = None
        self._changed = False

    def subscribe(self, owner: object, screen: Screen) -> None:
        self._audiences[owner] = _Audience(screen)

    def unsubscribe(self, owner: object) -> None:
        self._audiences.pop(owner, None)

    def shown(self, owner: object, root: str | None) -> Collection[Stage]:
        """A session's waiters, the earliest first, once it has waited long enough to say so."""
        audience = self._audiences[owner]
        return audience.waiters[root] if root in audience.lines else ()

    def hear(self, event: events.Event) -> None:
        if isinstance(event, _MOVES_A_QUEUE):
            work = event.stage.work
            if (audience := self._audiences.get(work.owner)) and work.about.root:
                waiters = audience.waiters.setdefault(work.about.root, {})
                if event.stage.waiting:
                    waiters[event.stage] = None
                else:
                    waiters.pop(event.stage, None)
        if isinstance(event, events.LimitMoved) and event.pool == PAUSE:
            for audience in self._audiences.values():
                audience.screen.redraw()
        if self._audiences:
            self._changed = True
            self._look_soon()

    def _look_soon(self) -> None:
        if self._next_look is None:
            self._next_look = self._scheduler.clock.call_later(PERIOD, self._look)

    def _look(self) -> None:
        self._next_look = None
        reasons = Reasons(self._scheduler)
        now = self._scheduler.clock.now()
        for audience in self._audiences.values():
            audience.is_stale |= self._changed or len(audience.lines) < len(audience.waiters)
            if audience.is_stale and now >= audience.rests_until:
                self._write_lines(audience, reasons)
                audience.is_stale = reasons.counts_down
                audience.rests_until = now + len(audience.lines) / _SESSIONS_A_SECOND
            self._toast(audience)
            if audience.is_stale or len(audience.toasted) < len(audience.waiters):
                self._look_soon()
        self._changed = False

    def _write_lines(self, audience: _Audience, reasons: Reasons) -> None:
        long_ago = self._scheduler.clock.now() - NOTICE_AFTER
        audience.waiters = {root: waiters for root, waiters in audience.waiters.items() if waiters}
        lines = {}
        for root, waiters in audience.waiters.items():
            first = next(iter(waiters))
            if root in audience.lines or first.queued <= long_ago:
                lines[root] = _rows(waiters, reasons)
        if lines != audience.lines:
            audience.lines = lines
            audience.toasted &= lines.keys()
            audience.screen.show_waiting(lines)

    def _toast(self, audience: _Audience) -> None:
        untold = (root for root in audience.lines if root not in audience.toasted)
        for root in list(islice(untold, _TOASTS_AT_ONCE)):
            audience.toasted.add(root)
            audience.screen.toast(root, audience.lines[root])


def _rows(waiters: Collection[Stage], reasons: Reasons) -> str:
    rows, told = [], set()
    for waiter in islice(waiters, _MOST_ROWS):
        reason = reasons.of(waiter)
        place = f" (number {reason.place} in line)" if reason.place else ""
        cause = "the same" if reason.cause in told else reason
        rows.append(f"{what(waiter.work.about)} waits{place} for {cause}")
        told.add(reason.cause)
    if len(waiters) > _MOST_ROWS:
        rows.append(f"and {len(waiters) - _MOST_ROWS} more")
    return "\n".join(rows)
