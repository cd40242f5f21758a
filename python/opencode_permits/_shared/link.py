"""This machine's conversation with one namespace on one server.

Theory of operation: one task makes one call at a time, and each call carries every change since
the last. Grants come in its reply, or are published when another machine's call makes them. After
any doubt about what the server knows, the link has it forget this machine and sends everything
again, in one call. That is the only recovery, whether the cause was a break, a restart or a lapse.
"""

import asyncio
import importlib
import secrets
import socket
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import structlog

from .._config.shared import URL_VARIABLE
from .._errors import Code
from .._ledger import Claim, PoolKey, Room
from .._outcome import REVOKED, Outcome
from .._pools import RequestsPerMinute, Shared, Sharing, TokensPerMinute, plain
from .._scheduler import Scheduler, Stage
from .._scheduler.cycles import PATIENCE
from .._scheduler.sharing import ServerLimit
from .._store.store import Store
from .._timing import recovery_pause
from . import deadlock, wording
from .entries import Entries, item_of
from .news import Learner, Learnt, News, Seen
from .outage import Outage
from .outbox import Batch, Spends
from .predecessors import Predecessors
from .server.messages import Announcement, Call, Kind, PoolState, Reply, Stored
from .server.trouble import SharedError

if TYPE_CHECKING:
    from .server.connection import Connection

log = structlog.get_logger()

# However long the TTL, a machine must notice a restart of the server within that server's pause.
_LONGEST_PERIOD = 1.0
_SHORTEST_PERIOD = 0.1
_RETRY_AFTER = 0.25
_SEARCH_EVERY = 2.0
# Longer than a quota's minute, so that spends can be sent again if the server restarts.
_STAYS_OPEN = 65.0


class Link:
    def __init__(
        self,
        sharing: Sharing,
        scheduler: Scheduler,
        store: Store,
        learner: Learner,
        warn: Callable[[str], None],
        is_stopping: Callable[[], bool],
    ) -> None:
        self.address, self.prefix = sharing.address, sharing.prefix
        self.machine, self.host = secrets.token_hex(4), socket.gethostname()
        self.entries = Entries(self.machine, self.host, scheduler.ancestors, learner.progress)
        self.outage = Outage(scheduler, self.entries.stages, warn)
        self.used_at = 0.0
        self._sharing = sharing
        self._learner = learner
        self._spends = Spends()
        self._scheduler = scheduler
        self._is_stopping = is_stopping
        self._predecessors = Predecessors(store, sharing.address, self.machine)
        self._batch = Batch()
        self._pools: set[PoolKey] = set()
        self._rooms: dict[PoolKey, Room] = {}
        self._nested: set[Stage] = set()
        self._grants: list[str] = []
        self._task: asyncio.Task[None] | None = None
        self._wake = asyncio.Event()
        self._renewed_at = 0.0, 0.0  # by the monotonic clock and by the wall's
        self._described_at = self._searched_at = 0.0

    @property
    def is_open(self) -> bool:
        return self._task is not None

    def keep_open(self) -> None:
        self.used_at = time.monotonic()
        if self._task is None:
            self._task = asyncio.create_task(self._run())

    def put(self, stage: Stage) -> None:
        self.entries.put(stage)
        self._pools.update(claim.pool for claim in stage.shared)
        if stage.withheld and stage.work.ancestors:
            self._nested.add(stage)
        self.outage.look_soon()
        if self.entries.has_changes:
            self._wake.set()

    def remove(self, stage: Stage) -> None:
        self.entries.remove(stage)
        self._nested.discard(stage)
        self.keep_open()
        self._wake.set()

    def next_batch(self) -> Batch:
        """What is added to it goes out in the next call, with the entries' changes."""
        self._wake.set()
        return self._batch

    def spend(self, claim: Claim, lasts: float) -> None:
        self._spends.add(item_of(claim) | {"id": secrets.token_hex(8)}, lasts)
        self._wake.set()

    async def ask(self, kind: Kind, *items: object) -> Reply:
        """Raises SharedError. What is asked must be safe to repeat."""
        while self._task and not self.outage.trouble:
            batch = self.next_batch()
            batch.add(kind, *items)
            if reply := await asyncio.shield(batch.reply):  # others may await the same reply
                return reply
        raise self.outage.trouble or SharedError("the link has closed", "try again")

    async def confirm(self, stage: Stage) -> bool:
        """Whether a grant from some time ago is still good to start on."""
        id = self.entries.id(stage) or ""
        try:
            reply = await self.ask("confirm", id)
        except SharedError:
            return stage.held and bool(stage.shared) and self.outage.lets_pass(stage)
        return self.entries.was_granted(stage) and id in reply.confirmed.split()

    async def listing(self) -> Reply:
        return await self.ask("list")

    async def eviction_policy(self) -> str:
        """Raises SharedError. It has its own connection, so that a refusal disturbs no work."""
        connection = await self._new_connection()
        try:
            return await connection.eviction_policy()
        finally:
            await connection.close()

    # The conversation

    @property
    def _is_needed(self) -> bool:
        # Work goes on running after its sidecar stops, so a stopping sidecar must not release it.
        in_use = self.entries.stages or time.monotonic() < self.used_at + _STAYS_OPEN
        return bool(in_use) and not self._is_stopping()

    async def _run(self) -> None:
        while self._is_needed:
            try:
                await self._connect_and_converse()
                continue
            except SharedError as error:
                trouble = error
            except Exception:  # if this task died, its waiters would wait for ever
                log.exception("the link to the shared server failed")
                trouble = SharedError("internal error", "see sidecar.log", may_pass=True)
            self.outage.failed(trouble)
            self._explain_waits(dict.fromkeys(self._awaited(), trouble.cause))
            self._take_batch().reply.set_result(None)
            await asyncio.sleep(_RETRY_AFTER if trouble.may_pass else _LONGEST_PERIOD)
        self._task = None
        self._take_batch().reply.set_result(None)
        self.outage.end()

    async def _connect_and_converse(self) -> None:
        connection = await self._new_connection()
        listener = None
        try:
            await connection.open()
            listener = asyncio.create_task(self._listen(connection))
            listener.add_done_callback(lambda _: self._wake.set())
            while self._is_needed:
                reply = await self._resend(connection)
                while not reply.lapsed:
                    self.outage.end()
                    if not listener.done():
                        await self._until_due(reply)
                    if listener.done():
                        raise listener.result()
                    if not self._is_needed:
                        return
                    reply = await self._exchange(connection, self._blank_call())
                log.warning("this machine's shared leases had lapsed, and are sent again")
        finally:
            self._renewed_at = 0.0, 0.0
            if listener:
                listener.cancel()
                self._pass_on([Announcement(complete=True)])  # no more news of others will come
            await connection.close()

    async def _new_connection(self) -> "Connection":
        if self.address.url is None:
            fix = f"set shared.url, or set {URL_VARIABLE} and run `opencode-permits stop`"
            raise SharedError('a scope is "shared", but no server is given', fix)
        try:  # in a thread, since the import takes long enough to hold up local grants
            await asyncio.to_thread(importlib.import_module, "valkey.asyncio")
        except ImportError:
            fix = "install opencode-permits again with the extra [shared]"
            raise SharedError("shared pools need the package valkey", fix) from None
        from .server.connection import Connection

        return Connection(self.address, self.machine)

    async def _listen(self, connection: "Connection") -> SharedError:
        try:
            while True:
                if isinstance(news := await connection.news(), str):
                    self._hear(news)
                else:
                    self._pass_on(news)
        except SharedError as error:
            return error

    async def _resend(self, connection: "Connection") -> Reply:
        hello = self._blank_call()
        hello["expects"], hello["was_cut_off"] = {}, self.outage.trouble is not None
        self.entries.compare_clocks((await connection.call(hello)).now, time.time() * 1000)
        self._spends.begin_again()
        retired = self.entries.begin_again()
        call = self._blank_call()
        call["retire"], call["catch_up"] = [retired], True
        return await self._exchange(connection, call)

    async def _exchange(self, connection: "Connection", call: Call) -> Reply:
        self._wake.clear()
        sent_at, batch = (time.monotonic(), time.time()), self._take_batch()
        removed, call["add"] = self.entries.changes()
        call["remove"], call["spends"] = list(removed.values()), self._spends.take()
        call["heartbeats"] = self.entries.heartbeats
        # The last sidecar's entries stay until its clients have had time to come back to this one.
        if retiring := bool(self._predecessors.ranges) and not self._scheduler.paused:
            call["retire"] = call.get("retire", []) + self._predecessors.ranges
        awaited = self._awaited()
        if awaited and sent_at[0] >= self._described_at + _SHORTEST_PERIOD:
            call["describe"], self._described_at = list(map(plain, awaited)), sent_at[0]
        if searching := self._is_time_to_search(sent_at[0]):
            batch.add("list")
        call["asked"] = batch.items
        # A request that has ended is reported under the id that this call removes.
        ids = {s: self.entries.id(s) for work in batch.reports for s in work.stages} | removed
        call["reports"] = {
            id: batch.reports[s.work] for s, id in ids.items() if id and s.work in batch.reports
        }
        try:
            reply = await connection.call(call)
        except BaseException:
            batch.reply.set_result(None)
            raise
        batch.reply.set_result(None if reply.lapsed else reply)
        if reply.lapsed:
            return reply
        self._renewed_at = sent_at
        self.entries.compare_clocks(reply.now, time.time() * 1000)
        if retiring:
            self._predecessors.forget()
        self._hear(reply.news)
        if "describe" in call or not awaited:
            notes = {pool: wording.why_full(reply, plain(pool)) for pool in self._awaited()}
            self._explain_waits(notes)
            self._pass_on_limits(reply)
        if searching:
            self._break_deadlock(reply)
        return reply

    async def _until_due(self, reply: Reply) -> None:
        if self.entries.has_changes:
            return
        renews = self.entries.stages or self._predecessors.ranges
        delay = self._period if renews else _STAYS_OPEN
        if self._awaited():
            # If the last call did not ask when the server's next timer is due, ask soon.
            delay = min(delay, max((reply.due_in or 0) / 1000, _SHORTEST_PERIOD))
        timer = asyncio.get_running_loop().call_later(delay, self._wake.set)
        await self._wake.wait()
        timer.cancel()

    def _blank_call(self) -> Call:
        return {
            "machine": self.machine,
            "expects": self.entries.heartbeats,
            "heartbeats": {},
            "pause": round(1500 * recovery_pause()),
            "quiet": round(1500 * self._period),
        }

    def _take_batch(self) -> Batch:
        batch, self._batch = self._batch, Batch()
        return batch

    @property
    def _period(self) -> float:
        return min([_LONGEST_PERIOD, *(ttl / 3000 for ttl in self.entries.heartbeats.values())])

    # What the server says

    def _hear(self, news: str) -> None:
        items = news.split()
        revoked = (self.entries.stage_named(item[1:]) for item in items if item[0] == "-")
        if works := [stage.work for stage in revoked if stage]:
            self._scheduler.end(works, REVOKED)
        self._grants += (item[1:] for item in items if item[0] == "+")
        # A machine that was frozen can read a grant that has lapsed. So one that comes long after
        # the last renewal waits for the next. Only the wall's clock counts a laptop's sleep.
        silent_for = max(time.monotonic() - self._renewed_at[0], time.time() - self._renewed_at[1])
        if silent_for > 2 * self._period:
            self._wake.set()
        elif self._grants:
            grants, self._grants = self._grants, []
            self._scheduler.clear(list(self.entries.granted(grants)))

    def _pass_on(self, items: list[Announcement]) -> None:
        seen = [Seen(item.id, item.progress, item.gone) for item in items if item.id]
        learnt: dict[PoolKey, Learnt | None] = {
            Shared(PoolKey(i.pool), self._sharing): _learnt(i.learnt) for i in items if i.pool
        }
        self._learner.hear(News(self._sharing, seen, learnt, any(i.complete for i in items)))

    def _awaited(self) -> list[PoolKey]:
        live = self._scheduler.pools
        self._pools = {key for key in self._pools if key in live}
        return [key for key in self._pools if live[key].waiting]

    def _explain_waits(self, notes: Mapping[PoolKey, str | None]) -> None:
        rooms = {pool: Room(note=note) for pool, note in notes.items() if note}
        if rooms != self._rooms:
            self._rooms = rooms
            self._scheduler.set_rooms(self, rooms)

    def _pass_on_limits(self, reply: Reply) -> None:
        states = ((pool, reply.pools.get(plain(pool))) for pool in self._awaited())
        limits = {pool: server_limit(pool, state) for pool, state in states if state}
        self._scheduler.set_server_limits(self, limits)

    def _is_time_to_search(self, now: float) -> bool:
        if not self._nested or now < self._searched_at + _SEARCH_EVERY:
            return False
        self._searched_at, long_ago = now, self._scheduler.clock.now() - PATIENCE
        self._nested = {stage for stage in self._nested if stage.withheld}
        above = (
            each
            for waiter in self._nested
            if waiter.queued <= long_ago
            for ancestor in self._scheduler.ancestors(waiter.work)
            for each in ancestor.stages
        )
        return any(stage.shared for stage in above)

    def _break_deadlock(self, listing: Reply) -> None:
        """Every machine finds the same victim, and only the machine that has it drops it."""
        if found := deadlock.victim(listing):
            victim, message = found
            stage = self.entries.stage_named(victim.id)
            if stage and stage.withheld and self.entries.id(stage) == victim.id:
                self._scheduler.drop(stage, Outcome(Code.WEDGED, message))


def _learnt(stored: Stored | None) -> Learnt | None:
    if stored is None:
        return None
    return Learnt(stored.limit, stored.proven, stored.age / 1000, stored.cause, stored.pause / 1000)


def server_limit(pool: PoolKey, state: PoolState) -> ServerLimit:
    """The pool's limit, as the search for deadlocks should see it."""
    if isinstance(plain(pool), RequestsPerMinute | TokensPerMinute):
        return ServerLimit(override=0)  # a quota makes room as time passes, whatever its limit
    learnt = state.learnt.proven if state.learnt else 0
    return ServerLimit(state.limit if state.overridden else None, learnt)
