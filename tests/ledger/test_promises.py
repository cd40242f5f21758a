"""A state machine on a fake clock, checked against a slow restatement of the promises."""

from dataclasses import dataclass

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

from opencode_permits._ledger import Claim, Ledger, Pool

POOLS = st.sampled_from("abc")
CLAIMS = st.lists(
    st.builds(Claim, POOLS, st.integers(0, 4), st.sampled_from([1, 1, 1, 2, 5])),
    max_size=3,
    unique_by=lambda claim: claim.pool,
).map(tuple)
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

    def pick(self, index):
        return list(self.live)[index % len(self.live)]

    @rule(
        claims=CLAIMS,
        ticket=st.none() | st.integers(0, 30),
        ttl=st.integers(1, 20),
        timeout=st.none() | st.integers(1, 20),
        held=st.sampled_from([False, False, False, True]),
    )
    def acquire(self, claims, ticket, ttl, timeout, held):
        ticket = self.now if ticket is None else ticket
        entry = self.ledger.acquire(
            claims, now=self.now, ticket=ticket, ttl=ttl, timeout=timeout, held=held
        )
        life = ttl if held else timeout
        deadline = life and self.now + life
        self.live[entry] = Expected(claims, (ticket, entry.serial), ttl, deadline, held)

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
        self.ledger.amend(self.ended[-1], claims)

    @precondition(lambda self: self.live)
    @rule(index=st.integers(0, 99))
    def renew(self, index):
        entry = self.pick(index)
        self.ledger.renew(entry, now=self.now)
        if self.live[entry].held:
            self.live[entry].deadline = self.now + self.live[entry].ttl

    @precondition(lambda self: self.live)
    @rule(index=st.integers(0, 99), claims=CLAIMS, ticket=st.none() | st.integers(0, 30))
    def amend(self, index, claims, ticket):
        entry = self.pick(index)
        self.ledger.amend(entry, claims, ticket)
        self.live[entry].claims = claims
        if ticket is not None:
            self.live[entry].place = ticket, entry.serial

    @rule(pool=POOLS, limit=st.none() | st.integers(0, 4))
    def override(self, pool, limit):
        self.ledger.override(pool, limit)
        self.overrides[pool] = limit

    @rule()
    def pause(self):
        self.paused_until = self.now + 2
        self.ledger.pause(self.paused_until)

    @rule(seconds=st.sampled_from([0, 0, 1, 3]))
    def decide(self, seconds):
        self.now += seconds
        due = {e for e, x in self.live.items() if x.deadline and x.deadline <= self.now}
        assert {lapse.entry for lapse in self.ledger.expire(self.now)} == due
        for entry in due:
            del self.live[entry]
            self.ended.append(entry)

        waiters = sorted((e for e in self.live if not self.live[e].held), key=self.place)
        may_start = [e for e in waiters if self.now >= self.paused_until and self.has_room(e)]
        assert self.ledger.grant(self.now) == may_start
        for entry in may_start:
            self.live[entry].held = True
            self.live[entry].deadline = self.now + self.live[entry].ttl

        deadlines = [x.deadline for x in self.live.values() if x.deadline]
        deadlines += [self.paused_until] * (self.paused_until > self.now)
        assert self.ledger.next_deadline() == min(deadlines, default=None)

    def place(self, entry):
        return self.live[entry].place

    def has_room(self, entry):
        """Never over, and in order: it fits beside the holders and everyone ahead of it."""
        counted = [x for x in self.live.values() if x.held or x.place <= self.place(entry)]
        for pool, _, _ in self.live[entry].claims:
            claims = [c for x in counted for c in x.claims if c.pool == pool]
            limit = self.overrides.get(pool)
            if limit is None:
                limit = min((c.limit for c in claims if c.limit), default=0)
            if limit and len(claims) > 1 and sum(c.weight for c in claims) > limit:
                return False
        return True

    @invariant()
    def usage_follows_from_the_leases(self):
        used = {}
        for expected in self.live.values():
            for claim in expected.claims:
                used[claim.pool] = used.get(claim.pool, 0) + claim.weight * expected.held
        assert {name: pool.used for name, pool in self.ledger.pools.items()} == used
        assert set(self.ledger.entries.values()) == set(self.live)

    def teardown(self):
        # No deadlock and no leak: left alone, every waiter gets its turn and is reclaimed.
        for _ in range(len(self.live) + 2):
            self.now += 100
            self.ledger.expire(self.now)
            self.ledger.grant(self.now)
        assert (self.ledger.entries, self.ledger.pools) == ({}, {})


def test_the_ledger_keeps_its_promises():
    run_state_machine_as_test(Promises, settings=SEEDED)


def test_control_a_ledger_without_limits_is_caught(monkeypatch):
    monkeypatch.setattr(Pool, "_fits", lambda *_: True)
    with pytest.raises(AssertionError):
        run_state_machine_as_test(Promises, settings=settings(SEEDED, phases=[Phase.generate]))
