"""The ledger's keeper: gives it the time, and wakes whoever its decisions concern.

As in the ledger, changes are only recorded. Whoever makes some calls `dispatch` afterwards.
"""

import asyncio
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from .._errors import Code
from .._ledger import Claims, Entry, Lapse, Ledger, Pool
from .._text import duration, printable, some
from .clock import AwakeClock
from .history import History
from .lending import Lending
from .work import Ending, Permit, Work, wake

WITHDRAWN = Ending(Code.WITHDRAWN, "withdrawn before it was granted")
EXPIRED = Ending(Code.WITHDRAWN, "not renewed within its TTL")

_TICK = 0.25


class Desk:
    def __init__(
        self, ledger: Ledger, clock: AwakeClock, on_busy: Callable[[bool], None] = lambda _: None
    ) -> None:
        self.ledger = ledger
        self.clock = clock
        self.history = History()
        self.permits: dict[int, Permit] = {}
        self._on_busy = on_busy
        self.lending = Lending()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = 0.0
        # So that a key from before a restart cannot name a different lease after it.
        self._epoch = secrets.token_hex(2)[:3]

    def open(self, work: Work) -> None:
        work.arrived = self.clock.now()
        self.lending.add(work)

    @contextmanager
    def admitting(self, work: Work) -> Iterator[None]:
        """Work that fails on its way in, for whatever reason, gives back what it had so far."""
        try:
            yield
            work.admitted = True
        except BaseException:
            self.end(work)
            self.dispatch()
            raise

    def ask(
        self, work: Work, wants: Callable[[], Claims], *, timeout: float | None, held: bool
    ) -> Permit:
        self._on_busy(True)
        wanted = wants()
        entry = self.ledger.acquire(
            self.lending.resolve(work, wanted),
            now=self.clock.now(),
            ticket=self.lending.ticket(work),
            ttl=work.ttl,
            timeout=timeout,
            held=held,
        )
        permit = self.permits[entry.serial] = Permit(work, entry, wants, wanted)
        work.permits.append(permit)
        if held:
            self._refresh_borrowers(work)
        return permit

    async def take(self, work: Work, wants: Callable[[], Claims]) -> Permit:
        """Queue, and return when granted. Raises RpcError if the work ends first."""
        work.raise_if_ended()
        permit = self.ask(work, wants, timeout=self.time_left(work), held=work.restated)
        self.dispatch()
        await work.wait_for(permit)
        return permit

    def time_left(self, work: Work) -> float | None:
        if work.timeout is None:
            return None
        # Never none at all: what need not wait should not time out.
        return max(work.arrived + work.timeout - self.clock.now(), 0.05)

    def drop(self, permit: Permit, ending: Ending = WITHDRAWN) -> None:
        if permit.ending:
            return
        permit.ending = ending
        self.ledger.release(permit.entry)
        del self.permits[permit.entry.serial]
        permit.work.permits.remove(permit)
        permit.wake()
        self._refresh_borrowers(permit.work)

    def end(self, work: Work, ending: Ending = WITHDRAWN, *, reclaimed: str | None = None) -> None:
        """A work's fate is written once. `reclaimed` is the reason, if its holder did not ask."""
        if work.ending:
            return
        work.ending = ending
        pools = [claim.pool for claim in work.held_claims()]
        if reclaimed and pools:
            self.history.reclaimed(work.describe(), pools, reclaimed)
        for permit in list(work.permits):
            self.drop(permit, ending)
        self.lending.remove(work)
        wake(work.sleeper)
        work.on_end(work)

    def renew(self, work: Work) -> None:
        for permit in work.permits:
            self.ledger.renew(permit.entry, now=self.clock.now(), ttl=work.ttl)

    def refresh(self, works: Iterable[Work]) -> None:
        """Ask again what each work wants, because its options or facts have changed."""
        for work in works:
            for permit in work.permits:
                permit.wanted = permit.wants()
                self._amend(permit)
            self._refresh_borrowers(work)

    def dispatch(self) -> None:
        now = self.clock.now()
        # Before any grant, so that no permit goes to the other waiters of a frozen host.
        for lapse in self.ledger.expire(now):
            self._lapsed(lapse)
        while granted := self.ledger.grant(now):
            for entry in granted:
                permit = self.permits[entry.serial]
                self.history.granted(permit.wanted, now - entry.arrived)
                permit.wake()
                self._refresh_borrowers(permit.work)
        self._arm(now)

    def key(self, permit: Permit) -> str:
        return f"{self._epoch}{permit.entry.serial:x}"

    def holders(self, pool: Pool) -> list[Work]:
        return [self.permits[entry.serial].work for entry in pool.holders()]

    def blockers(self, waiter: Entry, seen: set[Pool] | None = None) -> set[Work]:
        """The holders that a waiter is stuck behind, directly or through seated waiters."""
        seen = set() if seen is None else seen
        found: set[Work] = set()
        for pool in self.ledger.blocked_by(waiter):
            if pool not in seen:
                seen.add(pool)
                found.update(self.holders(pool))
                for seated in pool.waiters(pool.seated):
                    found |= self.blockers(seated, seen)
        return found

    def explain(self, pool: Pool) -> str:
        """A full pool and who is in it. A model may read this, so it quotes no command."""
        names = []
        for about in (work.describe() for work in self.holders(pool)):
            name = f"{about.tool} in {about.session} ({about.project})" if about.tool else None
            names.append(printable(name or about.label, 160))
        held = f"held by {some(names)}" if names else "kept for earlier waiters"
        return f"pool {printable(pool.name)} ({pool.used} of {pool.limit} in use, {held})"

    def _lapsed(self, lapse: Lapse) -> None:
        if (permit := self.permits.get(lapse.entry.serial)) is None:
            return  # it went with an earlier lapse of the same work
        if permit.held:
            self.end(permit.work, EXPIRED, reclaimed="TTL passed")
            return
        waited = duration((permit.work.timeout or 0) * 1000)
        cause = " and ".join(map(self.explain, lapse.blocked_by)) or "a new sidecar to take stock"
        self.drop(permit, Ending(Code.TIMED_OUT, f"timed out after {waited} waiting for {cause}"))

    def _refresh_borrowers(self, lender: Work) -> None:
        for work in self.lending.borrowers(lender):
            for permit in work.permits:
                self._amend(permit)

    def _amend(self, permit: Permit) -> None:
        claims = self.lending.resolve(permit.work, permit.wanted)
        self.ledger.amend(permit.entry, claims, self.lending.ticket(permit.work))

    def _arm(self, now: float) -> None:
        deadline = self.ledger.next_deadline()
        due = now + _TICK if deadline is None else min(deadline, now + _TICK)
        if self._timer and self._timer_due <= due:
            return
        if self._timer:
            self._timer.cancel()
        self._timer_due = due
        self._timer = asyncio.get_running_loop().call_later(due - now, self._tick)
        self.clock.expect(due - now)

    def _tick(self) -> None:
        self._timer = None
        if self.permits or self.ledger.paused_until is not None:
            self.dispatch()
        else:
            self.clock.expect(None)
            self._on_busy(False)
