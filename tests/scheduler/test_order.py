"""Who goes first, judged only by the order in which work is granted."""

import random
from collections import Counter
from itertools import count, pairwise

import pytest

from opencode_permits._ledger import Claim, Entry, PoolKey, Room
from opencode_permits._scheduler import About, Priority, Scheduler, Work, events, order
from tests.harness.simulation import Machine, Shim, TestClock, on_a_loop, settle

HIGH, NORMAL, LOW = Priority


class Queues:
    """A scheduler and its only owner. A waiter's name is its session's, and None is a script."""

    silent = False

    def __init__(self, **limits):
        self.scheduler = Scheduler(TestClock())
        self.scheduler.listen(self._hear)
        self.tickets = count(1)
        self.granted, self.running = [], []
        self.limit(**limits)

    def limit(self, **limits):
        self.scheduler.set_rooms(self, {PoolKey(name): Room(n) for name, n in limits.items()})

    def ask(self, root, pools="a", weight=1, ticket=None, **more):
        ticket = ticket or next(self.tickets)
        work = Work(object(), self, About("", root=root), ticket, ttl=10**6, **more)
        return self.scheduler.ask(work, lambda: claims(pools, weight))

    def finish(self, pool="a"):
        """Ends the oldest lease of a pool."""
        stage = next(s for s in self.running if pool in pools_of(s))
        self.scheduler.end([stage.work])
        return stage

    def next_grants(self, number, pool="a"):
        before = len(self.granted)
        for _ in range(number):
            self.finish(pool)
        return roots(self.granted[before:])

    def ended(self, work, outcome):
        self.running = [stage for stage in self.running if stage.work is not work]

    def _hear(self, event):
        if isinstance(event, events.Granted):
            self.granted.append(event.stage)
            self.running.append(event.stage)


def claims(pools, weight=1):
    return tuple(Claim(PoolKey(pool), None, weight) for pool in pools)


def pools_of(stage):
    return {claim.pool for claim in stage.claims}


def roots(stages):
    return "".join(stage.work.about.root or "-" for stage in stages)


def queued(names, **limits):
    """A script holds pool a, and these sessions wait for it."""
    queues = Queues(**{"a": 1} | limits)
    for name in "-" + names:
        queues.ask(None if name == "-" else name)
    return queues


# Between sessions


def test_sessions_take_turns_however_many_they_have_queued():
    assert queued("AAAABBC").next_grants(7) == "ABCABAA"


def test_they_take_turns_in_room_that_comes_all_at_once():
    queues = queued("AAAABBBB")
    queues.limit(a=7)
    assert roots(queues.granted) == "-ABABAB"


def test_scripts_keep_the_order_of_arrival_among_sessions():
    queues = queued("A-A-B-")
    assert queues.next_grants(6) == "A--B-A"
    tickets = [stage.work.ticket for stage in queues.granted if stage.work.about.root is None]
    assert tickets == sorted(tickets)


def test_a_session_earns_nothing_by_idling():
    queues = queued("B" + "A" * 40)
    queues.next_grants(30)
    for _ in range(5):
        queues.ask("B")
    assert queues.next_grants(6) == "ABABAB"


def test_old_tickets_that_come_from_an_earlier_stage_one_by_one_pass_only_once():
    queues = queued("")
    queues.ask("B", ticket=100)
    for ticket in range(2, 5):
        queues.ask("A", ticket=ticket)
        queues.finish()
    assert roots(queues.granted) == "-ABA"


def test_a_session_gains_nothing_by_asking_for_several_sets_of_pools():
    queues = queued("", b=9, c=9)
    mine = [queues.ask("A", pools) for pools in ("a", "a", "ab", "ac", "ab", "a")]
    queues.ask("B"), queues.ask("B")
    assert queues.next_grants(8) == "ABABAAAA"
    assert [stage for stage in queues.granted if stage in mine] == mine


def test_grants_in_a_fast_pool_do_not_cost_a_session_its_place_in_a_slow_one():
    queues = queued("", b=2)
    queues.ask("B", "ab"), queues.ask("A", "ab"), queues.ask("C", "ab")
    for _ in range(20):
        queues.ask("A", "b"), queues.ask("D", "b")
    queues.next_grants(40, "b")
    assert queues.next_grants(3) == "BAC"


def test_a_change_of_claims_keeps_every_place():
    queues = queued("AAABBBCCC", b=100)
    assert queues.next_grants(2) == "AB"
    for pools, weight in ("a", 2), ("ab", 1), ("ab", 3), ("a", 1):
        for stage in reversed([s for s in queues.scheduler.stages if s.waiting]):
            stage.wants = lambda wanted=claims(pools, weight): wanted  # noqa: B008
            queues.scheduler.refresh([stage.work])
    assert queues.next_grants(7) == "CABCABC"


# Priorities


def shares(queues, askers, grants, pool="a"):
    """Each asker keeps three waiting."""
    for root, more in askers.items():
        for _ in range(3):
            queues.ask(root, **more)
    for _ in range(grants):
        root = queues.finish(pool).work.about.root
        if root in askers:
            queues.ask(root, **askers[root])
    return Counter(roots(queues.granted))


@pytest.mark.parametrize(("higher", "lower"), [(HIGH, NORMAL), (HIGH, LOW), (NORMAL, LOW)])
@pytest.mark.parametrize("root", ["L", None])
def test_a_higher_priority_goes_first_and_a_lower_gets_one_grant_in_ten(higher, lower, root):
    queues = queued("")
    for name, priority in [(root, lower)] * 3 + [("H", higher)] * 20:
        queues.ask(name, priority=priority)
    assert queues.next_grants(23).replace("-", "L") == "HHHHHHHHHL" * 2 + "HHL"


def test_each_of_two_lower_priorities_gets_about_one_in_ten():
    askers = {priority.name[0]: {"priority": priority} for priority in Priority}
    got = shares(queued(""), askers, 1000)
    assert 85 <= got["N"] <= 105
    assert 85 <= got["L"] <= 105


def test_many_sessions_of_a_lower_priority_share_the_one_in_ten():
    got = shares(queued(""), {"H": {}} | {root: {"priority": LOW} for root in "abcde"}, 500)
    assert [got[root] for root in "abcde"] == [10] * 5


def test_grants_in_a_pool_with_room_make_nobody_due():
    queues = queued("", b=100)
    queues.ask("L", "ab", priority=LOW), queues.ask("H", "ab")
    for _ in range(30):
        queues.ask("H", "b")
    assert queues.next_grants(2) == "HL"


def test_what_one_waiter_was_owed_goes_with_it():
    queues = queued("H" * 20)
    first = queues.ask("L", priority=LOW)
    queues.next_grants(8)
    queues.scheduler.end([first.work])
    queues.ask("L", priority=LOW)
    assert queues.next_grants(10) == "HHHHHHHHHL"


def test_a_parent_that_polls_does_not_starve_a_subagent_that_has_not_begun():
    queues = queued("")
    child = queues.ask("A", fresh=True)
    assert shares(queues, {"A": {}, "B": {}}, 110)
    assert 100 <= queues.granted.index(child) <= 104


# Seeded crowds


def crowd(seed, *, mixed):
    """Yields the queues after each step. Pool b moves ten times as fast as pool a.

    A `mixed` crowd has priorities, weights, subagents and several sets of pools.
    """
    dice = random.Random(seed)
    queues = Queues(a=dice.randint(1, 4), b=dice.randint(1, 4), c=dice.randint(1, 4))
    priorities = {root: dice.choice(list(Priority)) for root in [*"ABCD", None]}
    while True:
        root = dice.choice([*"AAAABBCD", None])
        waiting = [s for s in queues.scheduler.stages if s.waiting and s.work.about.root == root]
        if len(waiting) < 12 and mixed:
            pools, weight = dice.choice(["a", "b", "b", "ab", "bc", "ac"]), dice.choice([1, 1, 4])
            queues.ask(root, pools, weight, priority=priorities[root], fresh=dice.random() < 0.1)
        elif len(waiting) < 12:
            queues.ask(root, dice.choice("abb"))
        elif dice.random() < 0.1:
            queues.scheduler.end([dice.choice(waiting).work])
        pool = dice.choice("a" + "b" * 10 + "ccc")
        if any(pool in pools_of(stage) for stage in queues.running):
            queues.finish(pool)
        yield queues


def most_grants_to_one_session_ahead_of_a_newcomer(seed):
    most, waiter, since = 0, None, 0
    for _, queues in zip(range(600), crowd(seed, mixed=False), strict=False):
        if waiter is None or not waiter.waiting:
            since = len(queues.granted)
            waiter = queues.ask("X", "ab"[seed % 2])
        ahead = queues.granted[since:]
        ahead = ahead[: ahead.index(waiter)] if waiter in ahead else ahead
        passed = Counter(roots(s for s in ahead if pools_of(s) == pools_of(waiter)))
        most = max(most, *(passed[root] for root in "ABCD"))
    for root in [*"ABCD", None]:
        for pool in "ab":
            own = (s for s in queues.granted if (s.work.about.root, *pools_of(s)) == (root, pool))
            assert all(one.work.ticket < other.work.ticket for one, other in pairwise(own))
    return most


def test_one_request_waits_for_at_most_one_grant_to_each_other_session():
    assert max(map(most_grants_to_one_session_ahead_of_a_newcomer, range(6))) == 1


def test_control_without_marks_it_waits_for_more(monkeypatch):
    monkeypatch.setattr(order.Order, "_set_back", lambda *_: None)
    assert most_grants_to_one_session_ahead_of_a_newcomer(0) > 1


def starves(seed):
    """Whether anyone who waits after a while, or a heavy latecomer, is left behind for good."""
    steps = crowd(seed, mixed=True)
    queues = [next(steps) for _ in range(100)][-1]
    queues.ask("X", "abc", weight=4, priority=LOW)
    watched = list(queues.scheduler.stages)
    return all(any(stage.waiting for stage in watched) and next(steps) for _ in range(30_000))


def test_nobody_starves_whatever_their_weight_priority_and_pools():
    assert not any(map(starves, range(6)))


def test_control_without_the_one_in_ten_somebody_does(monkeypatch):
    monkeypatch.setattr(order, "MOST_PASSES", 10**9)
    queues = queued("")
    assert shares(queues, {"H": {}, "L": {"priority": LOW}}, 200)["L"] == 0


@pytest.mark.parametrize("sessions", [2, 10**6])
@pytest.mark.parametrize("at_once", [False, True])
def test_a_hand_off_never_scans_the_queue(monkeypatch, sessions, at_once):
    def reads_for_each_grant(waiters):
        queues, reads = Queues(a=1), count()
        for n in range(waiters):
            queues.ask(str(n % sessions), priority=LOW if n % 2 else HIGH)
        with monkeypatch.context() as patch:
            read = object.__getattribute__
            patch.setattr(Entry, "__getattribute__", lambda *a: next(reads) * 0 or read(*a))
            queues.limit(a=0) if at_once else queues.next_grants(40)
        return next(reads) / len(queues.granted)

    assert reads_for_each_grant(1000) < 1.3 * reads_for_each_grant(100)


# Through the sidecar's methods

ONE_REQUEST = {"models": {"p": {"concurrency": 1}}}


async def drain(works):
    """Ends each of the named works once it is granted, and returns their names in that order."""
    works, names = dict(works), []
    while works:
        await settle()
        [name] = [name for name, work in works.items() if work.done()]
        works.pop(name).end()
        names.append(name)
    return names


@on_a_loop
async def test_subagents_that_have_begun_and_their_root_go_before_those_that_have_not():
    shim = Shim(ONE_REQUEST)
    works = {name: shim.request(["root", name]) for name in "abc"}
    await settle()
    works |= {"a again": shim.request(["root", "a"]), "root": shim.request(["root"])}
    assert await drain(works) == ["a", "a again", "root", "b", "c"]


@pytest.mark.parametrize(
    ("turn", "option", "first"),
    [
        ("high", None, "agent"),
        (None, "high", "agent"),
        ("low", "high", "agent"),
        ("high", "normal", "other"),
        (None, None, "other"),
    ],
)
@on_a_loop
async def test_an_agent_has_its_turns_priority_unless_the_option_is_given(turn, option, first):
    other = Shim(ONE_REQUEST)
    await (wrapper := other.machine.run("turn:machine", priority=turn))
    options = ONE_REQUEST | ({"priority": option} if option else {})
    agent = Shim(options, other.machine, under=[wrapper.id])
    works = {"holder": other.request(["h"]), "other": other.request(["o"])}
    assert (await drain(works | {"agent": agent.request(["a"])}))[1] == first


@on_a_loop
async def test_an_edit_to_the_priority_reaches_what_is_queued():
    one = Shim(ONE_REQUEST)
    two = Shim(ONE_REQUEST, one.machine)
    works = {"holder": one.request(["h"]), "one": one.request(["a"]), "two": two.request(["b"])}
    await settle()
    one.configure(ONE_REQUEST | {"priority": "low"})
    assert await drain(works) == ["holder", "two", "one"]


async def order_of_requests(seed, store, restart):
    """Three trees whose subagents ask twice. A `restart` comes after every fifth grant."""
    dice, tickets, live, granted = random.Random(seed), count(1), {}, []
    shim = Shim(ONE_REQUEST, Machine(store))

    def ask(lineage, number, ticket, held=False):
        fact = {"kind": "request", "purpose": "primary", "provider": "p", "model": "m"}
        fact["lineage"] = list(lineage)
        live[lineage, number, ticket] = shim.ask("_host.begin", ticket=ticket, held=held, fact=fact)

    for child in range(12):
        ask((dice.choice("AAABBC"), str(child)), 1, next(tickets))
    while live:
        await settle()
        [holder] = [key for key, work in live.items() if work.done()]
        if restart and len(granted) % 5 == 4:
            if store:
                shim.machine.store.close()
            shim = Shim(ONE_REQUEST, Machine(store))
            for key in [holder, *dice.sample(sorted(live.keys() - {holder}), len(live) - 1)]:
                ask(*key, held=key == holder)
            await settle()
        granted.append(holder)
        live.pop(holder).end()
        if holder[1] == 1:
            ask(holder[0], 2, next(tickets))
    return granted


@pytest.mark.parametrize("seed", range(2))
@on_a_loop
async def test_a_restart_changes_nothing_in_the_order(seed, tmp_path):
    undisturbed = await order_of_requests(seed, None, restart=False)
    assert await order_of_requests(seed, tmp_path / "store", restart=True) == undisturbed
    # The control: with nothing kept, the order does change.
    assert await order_of_requests(seed, None, restart=True) != undisturbed
