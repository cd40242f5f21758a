"""Tells a person that their session waits, and for what: a toast once, and then a status line.

Lines are written at most twice a second, and only after something has happened. A queue that
stands still costs nothing, however long it is.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import Protocol

from .._ledger import Pool
from .._scheduler import Alarm, Scheduler, Stage, events, wording
from .._text import printable

PERIOD = 0.5
NOTICE_AFTER = 2.0
# Each toast is a message of its own, so a thousand at once would hold up other clients.
_TOASTS_AT_ONCE = 10
_MOVES_A_QUEUE = events.Queued, events.Granted, events.Dropped


class Screen(Protocol):
    def toast(self, session: str, line: str) -> None: ...

    def show_waiting(self, lines: dict[str, str]) -> None:
        """Replaces all the status lines, by session."""


@dataclass
class _Audience:
    screen: Screen
    # By root session, in the order of queueing. A dict is used as an ordered set.
    waiters: dict[str, dict[Stage, None]] = field(default_factory=dict)
    lines: dict[str, str] = field(default_factory=dict)
    toasted: set[str] = field(default_factory=set)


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

    def hear(self, event: events.Event) -> None:
        if isinstance(event, _MOVES_A_QUEUE):
            work = event.stage.work
            if (audience := self._audiences.get(work.owner)) and work.about.root:
                waiters = audience.waiters.setdefault(work.about.root, {})
                if event.stage.waiting:
                    waiters[event.stage] = None
                else:
                    waiters.pop(event.stage, None)
        if self._audiences:
            self._changed = True
            self._look_soon()

    def _look_soon(self) -> None:
        if self._next_look is None:
            self._next_look = self._scheduler.clock.call_later(PERIOD, self._look)

    def _look(self) -> None:
        self._next_look = None
        describe = cache(wording.full_pool)  # most waiters wait for the same few pools
        for audience in self._audiences.values():
            if self._changed or len(audience.lines) < len(audience.waiters):
                self._write_lines(audience, describe)
            self._toast(audience)
            if len(audience.toasted) < len(audience.waiters):
                self._look_soon()
        self._changed = False

    def _write_lines(self, audience: _Audience, describe: Callable[[Pool[Stage]], str]) -> None:
        long_ago = self._scheduler.clock.now() - NOTICE_AFTER
        audience.waiters = {root: waiters for root, waiters in audience.waiters.items() if waiters}
        lines = {}
        for root, waiters in audience.waiters.items():
            first = next(iter(waiters))
            if root in audience.lines or first.queued <= long_ago:
                what = printable(first.work.about.label, 40)
                more = len(waiters) - 1
                who = f"{what} and {more} more wait" if more else f"{what} waits"
                pools = self._scheduler.blocked_by(first)
                lines[root] = f"{who} for {describe(pools[0]) if pools else wording.TAKING_STOCK}"
        if lines != audience.lines:
            audience.lines = lines
            audience.toasted &= lines.keys()
            audience.screen.show_waiting(lines)

    def _toast(self, audience: _Audience) -> None:
        untold = (root for root in audience.lines if root not in audience.toasted)
        for root in list(islice(untold, _TOASTS_AT_ONCE)):
            audience.toasted.add(root)
            audience.screen.toast(root, audience.lines[root])
