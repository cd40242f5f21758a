"""A state machine on a fake clock, checked against a slow restatement of the promises."""

from dataclasses import dataclass
from math import inf

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from opencode_permits._ledger import Claim, Entry, Ledger, Pool, Rank, Room, lobby

POOLS = st.sampled_from("abc")
CLAIMS = st.lists(
    st.builds(
        Claim,
        POOLS,
        st.sampled_from([None, 0, 1, 1, 2, 3, 4]),
        st.sampled_from([1, 1, 1, 2, 5]),
        st.sampled_from([False] * 9 + [True]),
    ),
    max_size=3,
    unique_by=lambda claim: claim.pool,
).map(tuple)
RANKS = st.builds(
    Rank,
    st.integers(0, 1),
    st.integers(0, 2),
    st.integers(0, 30) | st.just(inf),
    st.booleans(),
    st.integers(0, 3),
)
ROOMS = st.builds(
    Room, st.integers(0, 4), st.sampled_from([0, 0, 1, 3]), st.sampled_from([None, None, 0, 1, 2])
)
SEEDED = settings(
    derandomize=True, database=None, deadline=None, max_examples=150, stateful_step_count=50
)


@dataclass
class Expected:
    claims: tuple
    place: tuple
    ttl: int
    deadline: int | None
    held: bool


class Promises(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.ledger = Ledger()
        self.now = 0
        self.paused_until = 0
        self.live = {}
        self.ended = []
        self.overrides = {}
        self.rooms = dict.fromkeys("abc", Room())

    def pick(self, index):
        return list(self.live)[index % len(self.live)]

    @rule(
        claims=CLAIMS,
        rank=st.none() | RANKS,
        ttl=st.integers(1, 20),
        held=st.sampled_from([False, False, False, True]),
        copies=st.integers(1, 3),
    )
    def add(self, claims, rank, ttl, held, copies):
        for _ in range(copies):
            entry = Entry(claims, rank or Rank(1, 1, self.now), ttl)
            self.ledger.add(entry, now=self.now, held=held)
            deadline = self.now + ttl if held else None
            self.live[entry] = Expected(claims, (entry.rank, entry.serial), ttl, deadline, held)

    @precondition(lambda self: self.live)
    @rule(index=st.integers(0, 99))
    def release(self, index):
        entry = self.pick(index)
        self.ledger.release(entry)
        del self.live[entry]
        self.ended.append(entry)

    @precondition(lambda self: self.ended)
    @rule(claims=CLAIMS)
    def an_ended_entry_stays_ended(self, claims):
        self.ledger.release(self.ended[-1])
        self.ledger.renew(self.ended[-1], now=self.now)
        self.ledger.amend(self.ended[-1], claims, Rank(0, 0, 0))

    @precondition(lambda self: self.live)
    @rule(index=st.integers(0, 99))
    def renew(self, index):
        entry = self.pick(index)
        self.ledger.renew(entry, now=self.now)
        if self.live[entry].held:
            self.live[entry].deadline = self.now + self.live[entry].ttl

    @precondition(lambda self: self.live)
    @rule(index=st.integers(0, 99), claims=CLAIMS, rank=st.none() | RANKS)
    def amend(self, index, claims, rank):
        entry = self.pick(index)
        rank = rank or self.place(entry)[0]
        self.ledger.amend(entry, claims, rank)
        self.live[entry].claims = claims
        self.live[entry].place = rank, entry.serial

    @rule(pool=POOLS, room=ROOMS)
    def set_room(self, pool, room):
        self.ledger.set_room(pool, room)
        self.rooms[pool] = room

    @rule(pool=POOLS, limit=st.none() | st.integers(0, 4))
    def override(self, pool, limit):
        self.ledger.override(pool, limit)
        self.overrides[pool] = limit

    @rule()
    def pause(self):
        self.paused_until = self.now + 2
        self.ledger.pause(self.paused_until)

    @rule(
        seconds=st.sampled_from([0, 0, 1, 3]),
        moves=st.lists(st.tuples(st.integers(0, 99), RANKS), max_size=3),
    )
    def decide(self, seconds, moves):
        """`moves` change ranks between one grant and the next, as the scheduler does."""
        self.now += seconds
        due = {e for e, x in self.live.items() if x.deadline and x.deadline <= self.now}
        assert set(self.reclaim()) == due
        for entry in due:
            del self.live[entry]
            self.ended.append(entry)

        moves = list(moves)
        for entry in self.ledger.grant(self.now):
            assert self.now >= self.paused_until
            assert [entry] == self.one_pass()[:1]
            self.live[entry].held = True
            self.live[entry].deadline = self.now + self.live[entry].ttl
            if moves:
                index, rank = moves.pop()
                self.amend(index, self.pick(index).claims, rank)
        assert self.now < self.paused_until or not self.one_pass()

        if self.now >= self.paused_until:
            assert all(self.ledger.blocked_by(e) for e, x in self.live.items() if not x.held)
        deadlines = [x.deadline for x in self.live.values() if x.deadline]
        deadlines += [self.paused_until] * (self.paused_until > self.now)
        wake = self.ledger.next_deadline()
        assert self.now < wake <= min(deadlines) if deadlines else wake is None

    def place(self, entry):
        return self.live[entry].place

    def reclaim(self):
        while lease := self.ledger.lapsed(self.now):
            self.ledger.release(lease)
            yield lease

    def one_pass(self):
        """A waiter reserves room only if no earlier one is next in any of its pools."""
        counted = [claim for x in self.live.values() if x.held for claim in x.claims]
        closed, may_start = set(), []
        for waiter in sorted((e for e, x in self.live.items() if not x.held), key=self.place):
            claims = self.live[waiter].claims
            if not closed & {claim.pool for claim in claims}:
                counted += claims
                full = {claim.pool for claim in claims if self.is_over(claim.pool, counted)}
                closed |= full
                may_start += [] if full else [waiter]
        return may_start

    def is_over(self, pool, counted):
        claims = [claim for claim in counted if claim.pool == pool]
        limit, room = self.overrides.get(pool), self.rooms[pool]
        if room.ceiling is not None and len(claims) > room.ceiling:
            return True
        if limit is None:
            named = [room.limit if c.limit is None else c.limit for c in claims]
            limit = min(filter(None, named), default=0)
        too_heavy = limit and room.spent + sum(claim.weight for claim in claims) > limit
        shared_with_alone = len(claims) > 1 and any(claim.alone for claim in claims)
        return (len(claims) > 1 or room.spent) and (too_heavy or shared_with_alone)

    @invariant()
    def usage_follows_from_the_leases(self):
        used, alone = {}, set()
        for expected in self.live.values():
            for claim in expected.claims:
                used[claim.pool] = (
                    used.get(claim.pool, self.rooms[claim.pool].spent)
                    + claim.weight * expected.held
                )
                alone |= {claim.pool} if claim.alone and expected.held else set()
        pools = self.ledger.pools
        used |= {name: max(used[name], pools[name].limit) for name in alone}
        assert {name: pool.used for name, pool in pools.items()} == used
        assert set(self.ledger.entries.values()) == set(self.live)

    def teardown(self):
        # No deadlock and no leak: left alone, every waiter gets its turn and is reclaimed.
        for pool in self.rooms:
            self.ledger.set_room(pool, Room())
        for _ in range(len(self.live) + 2):
            self.now += 100
            list(self.reclaim())
            list(self.ledger.grant(self.now))
        assert (self.ledger.entries, self.ledger.pools) == ({}, {})
        assert not any(vars(self.ledger._lobby).values())


@pytest.mark.parametrize(
    "long_queue", [3, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 1000))]
)
def test_the_ledger_keeps_its_promises(monkeypatch, long_queue):
    monkeypatch.setattr(lobby, "_LONG_QUEUE", long_queue)
    run_state_machine_as_test(Promises, settings=SEEDED)


def test_control_a_ledger_without_limits_is_caught(monkeypatch):
    monkeypatch.setattr(Pool, "_fits", lambda *_: True)
    with pytest.raises(AssertionError):
        run_state_machine_as_test(Promises, settings=settings(SEEDED, phases=[Phase.generate]))
