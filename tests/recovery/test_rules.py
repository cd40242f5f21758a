"""The rules of docs/api.md, by number, on the shim's link and on the Python client's."""

import time

import pytest

from tests.harness.sidecar import patience, recovery_pause
from tests.harness.wait import until
from tests.recovery.scripted import ScriptedSidecar, send

WITHDRAWN, TIMED_OUT, REVOKED, STOPPING = -32001, -32002, -32005, -32006
HOUR = 3600

only_the_shim = pytest.mark.parametrize("start", ["ts"], indirect=True)


@pytest.fixture
def scripted(sidecar):
    scripted = ScriptedSidecar(sidecar.home)
    yield scripted
    scripted.close()


@pytest.fixture
def waiter(scripted):
    def waiter(link, name="waiter"):
        link.begin(name)
        ask = scripted.next_ask()
        assert (ask.name, ask.held) == (name, False)
        return ask

    return waiter


@pytest.fixture
def holder(waiter):
    def holder(link, name="holder"):
        ask = waiter(link, name)
        ask.grant()
        assert link.outcome(name) == "started"
        return ask

    return holder


def resends(again, first, *, held):
    return (again.id, again.ticket, again.held) == (first.id, first.ticket, held)


def test_1_a_heartbeat_renews_every_id(start, scripted, holder, waiter):
    link = start()
    ids = [holder(link).id, waiter(link).id]
    assert until(lambda: scripted.renewals.count(ids) >= 2)


def test_1_only_one_heartbeat_is_out_at_a_time(start, scripted, holder):
    holder(start(ttl=0.15))
    scripted.renews = False
    until(lambda: scripted.ignored)
    time.sleep(0.3)  # The answer is six heartbeat periods late.
    assert scripted.ignored == 1


def test_2_tickets_grow_while_the_clock_goes_back(start, waiter):
    link = start(clock_step=-HOUR)
    first, second, third = (waiter(link, name).ticket for name in "abc")
    assert first < second < third


def test_3_ended_work_is_released_and_neither_started_nor_sent_again(
    start, scripted, holder, waiter
):
    link = start()
    running, waiting, kept = holder(link), waiter(link), waiter(link, "kept")
    link.end("holder")
    link.end("waiter")
    until(lambda: set(scripted.released) == {running.id, waiting.id})
    waiting.grant()
    scripted.drop()
    assert resends(scripted.next_ask(), kept, held=False)
    assert (scripted.further_asks(), link.started) == ([], ["holder"])


def test_4_a_killed_sidecar_is_replaced_and_no_work_fails(start, sidecar):
    link = start(ttl=30, env=recovery_pause(0.1))
    for name in "abc":
        link.begin(name)
    link.outcome("a")
    until(lambda: len(sidecar.listing()["waiting"]) == 2)
    old = sidecar.endpoint
    sidecar.process.kill()
    until(lambda: sidecar.endpoint != old)
    sidecar.connect().hold("granted when the pause is over", "q")
    sidecar.await_counts(waiting=2)
    assert link.started == ["a"]
    for ending, next_up in ("ab", "bc"):
        link.end(ending)
        link.outcome(next_up)
    assert link.started == ["a", "b", "c"]


@only_the_shim
def test_4_status_lines_go_with_the_connection(start, scripted, waiter):
    link = start()
    send(waiter(link).socket, method="_host.waiting", params={"lines": {"waiter": "waits for p"}})
    until(lambda: link.lines)
    scripted.accepts = False
    scripted.drop()
    assert until(lambda: link.lines == {}, 5)


@only_the_shim
def test_5_a_clock_that_goes_back_uses_up_no_timeout(start, running):
    running.connect().hold("holder", ttlMs=600_000)
    link = start(clock_step=-HOUR, options={"queue": {"timeoutMs": 600_000}})
    link.begin("waiter")
    running.await_counts(waiting=1, timeout=20)
    # This one's timeout passes after the shortest that the waiter could have been given.
    other = running.connect()
    assert "error" in other.answer(other.ask("other", timeoutMs=200))
    assert (len(running.listing()["waiting"]), link.outcomes) == (1, {})


@only_the_shim
def test_5_resent_work_says_how_long_it_has_waited(start, scripted, waiter):
    link = start(clock_step=-HOUR)
    first = waiter(link)
    with link.frozen(0.3):
        scripted.known.clear()
    scripted.drop()
    assert 300 <= scripted.next_ask().waited_ms - first.waited_ms < 60_000


def test_5_holders_are_sent_again_before_waiters_with_their_tickets(
    start, scripted, holder, waiter
):
    link = start()
    early, running, late = waiter(link, "early"), holder(link), waiter(link, "late")
    scripted.drop()
    assert resends(scripted.next_ask(), running, held=True)
    assert resends(scripted.next_ask(), early, held=False)
    assert resends(scripted.next_ask(), late, held=False)


def test_6_work_that_a_stopping_sidecar_turns_away_goes_to_the_next(start, scripted, waiter):
    link = start()
    first = waiter(link)
    first.refuse(STOPPING)
    scripted.known.clear()
    assert scripted.further_asks() == []
    scripted.drop()
    again = scripted.next_ask()
    again.grant()
    assert resends(again, first, held=False)
    assert link.outcome("waiter") == "started"


def test_7_a_lost_holder_is_sent_again_once(start, scripted, holder):
    first = holder(start())
    scripted.known.remove(first.id)
    assert resends(scripted.next_ask(), first, held=True)
    assert (scripted.further_asks(), len(scripted.connections)) == ([], 1)


def test_7_a_lost_waiter_awaits_its_answer(start, scripted, waiter):
    link = start()
    ask = waiter(link)
    scripted.known.remove(ask.id)
    assert scripted.further_asks() == []
    ask.refuse(REVOKED, "revoked by hand")
    assert "revoked by hand" in link.outcome("waiter")


def test_7_a_holder_that_was_frozen_past_its_ttl_is_counted_again(start, running):
    link = start()
    link.begin("holder")
    link.outcome("holder")
    with link.frozen():
        running.connect().hold("next", "p", ttlMs=600_000)
    assert until(lambda: [p for p in running.listing()["pools"] if p["used"] == 2])


@only_the_shim
def test_8_a_fresh_grant_needs_no_round_trip_though_the_clock_leaps(start, scripted, waiter):
    link = start(ttl=60, clock_step=HOUR)
    ask = waiter(link)
    scripted.stall()
    ask.grant()
    assert link.outcome("waiter") == "started"


@only_the_shim
def test_8_heartbeats_keep_a_grant_fresh_after_a_long_wait(start, scripted, waiter):
    link = start(ttl=3)
    ask, _ = waiter(link), waiter(link, "other")
    time.sleep(1.5)  # The wait lasts half a TTL.
    heard = len(scripted.renewals)
    until(lambda: len(scripted.renewals) > heard)
    ask.grant()
    assert link.outcome("waiter") == "started"
    assert [ask.id] not in scripted.renewals[heard:]


def test_8_an_old_grant_that_is_confirmed_starts(start, scripted, waiter):
    link = start()
    ask, _ = waiter(link), waiter(link, "other")
    with link.frozen(0.4):
        heard = len(scripted.renewals)
        ask.grant()
    assert link.outcome("waiter") == "started"
    assert [ask.id] in scripted.renewals[heard:]


def test_8_a_lapsed_grant_starts_nothing_though_the_clock_goes_back(start, scripted, waiter):
    link = start(clock_step=-HOUR)
    first = waiter(link)
    with link.frozen(0.6):
        first.grant()
        scripted.known.remove(first.id)
    again = scripted.next_ask()
    assert resends(again, first, held=False)
    assert (scripted.further_asks(), link.started) == ([], [])
    again.grant()
    assert link.outcome("waiter") == "started"


def test_9_a_refused_waiter_fails_with_the_message(start, scripted, waiter):
    link = start()
    ask = waiter(link)
    ask.refuse(TIMED_OUT, "timed out behind the build")
    assert "timed out behind the build" in link.outcome("waiter")
    assert until(lambda: scripted.released) == [ask.id]


@pytest.mark.parametrize("told", ["by a notification", "when it is sent again"])
def test_9_a_revoked_holder_is_not_sent_again(start, scripted, holder, waiter, told):
    link = start()
    revoked, kept = holder(link), waiter(link)
    if told == "by a notification":
        revoked.revoke()
    else:
        scripted.known.remove(revoked.id)
        scripted.next_ask().refuse(REVOKED)
    until(lambda: scripted.released == [revoked.id])
    scripted.drop()
    assert resends(scripted.next_ask(), kept, held=False)
    assert scripted.further_asks() == []


def test_9_a_request_that_the_sidecar_cannot_read_fails_the_waiter(start, scripted, waiter):
    link = start()
    send(waiter(link).socket, id=None, error={"code": -32700, "message": "Parse error"})
    assert "Parse error" in link.outcome("waiter")


def test_10_with_no_sidecar_waiters_fail_and_holders_return_later(start, scripted, holder, waiter):
    link = start(env=patience(1))
    running, _ = holder(link), waiter(link)
    scripted.accepts = False
    scripted.drop()
    assert "no sidecar for 1 s" in link.outcome("waiter")
    scripted.accepts = True
    assert resends(scripted.next_ask(), running, held=True)
    assert scripted.further_asks() == []


@only_the_shim
def test_10_a_waiter_that_is_allowed_to_start_is_counted_afterwards(start, scripted, waiter):
    link = start(env=patience(1), on_unavailable="allow")
    first = waiter(link)
    scripted.stall()
    assert link.outcome("waiter") == "started"
    scripted.wake()
    assert resends(scripted.next_ask(), first, held=True)
    first.refuse(WITHDRAWN)
    assert (scripted.further_asks(), scripted.known) == ([], {first.id})


def test_11_a_silent_sidecar_fails_waiters_and_keeps_its_holders(start, scripted, holder, waiter):
    link = start(env=patience(1))
    running, _ = holder(link), waiter(link)
    scripted.stall()
    assert "no sidecar for 1 s: it does not answer" in link.outcome("waiter")
    scripted.wake()
    assert scripted.further_asks() == []
    assert (scripted.known, len(scripted.connections)) == ({running.id}, 1)


def test_12_a_links_own_pause_is_no_outage(start, scripted, waiter):
    link = start(env=patience(1))
    ask = waiter(link)
    with link.frozen(1.3):
        pass
    assert scripted.further_asks() == []
    ask.grant()
    assert link.outcome("waiter") == "started"
