"""The adaptive limit alone, against providers of every temper, over many seeds."""

import pytest

from opencode_permits._models.hosted import adaptive
from opencode_permits._models.hosted.gates import Gates
from opencode_permits._models.resends import History, verdict_for
from opencode_permits._outcome import Meaning, Refusal, Resend
from tests.models.simulated_provider import BARE, CAP, FACT, OVERLOAD, Run, capped, per_minute

SEEDS = range(8)
WITH_WAIT = BARE._replace(wait=1)


def runs(refuses, until, **more):
    return [Run(seed, refuses, **more).until(until) for seed in SEEDS]


def count(times, start, end):
    return sum(start <= at < end for at in times)


def test_a_provider_that_never_refuses_is_never_held_back():
    for run in runs(lambda *_: None, 30):
        assert (run.peak(0, 0.2), run.limit()) == (16, 0)


@pytest.mark.parametrize("cap", [1, 3, 8])
@pytest.mark.parametrize("refusal", [CAP, BARE, OVERLOAD, WITH_WAIT], ids=str)
def test_a_hidden_cap_is_learnt_from_one_burst_and_seldom_probed(cap, refusal):
    for run in runs(capped(cap, refusal), 1000, models=("m",) * 12, requests=3, seconds=(1, 2)):
        assert (run.lost, len(run.served_at), run.limit() - cap in (0, 1)) == (0, 36, True)
        assert count(run.refused_at, 0.2, 1000) <= 6


@pytest.mark.parametrize("rises_at", [20, 101, 333])
def test_a_cap_that_rises_from_two_to_ten_is_at_eight_within_ninety_seconds(rises_at):
    for run in runs(capped(lambda now: 2 if now < rises_at else 10), rises_at + 90):
        assert (run.lost, run.peak(0, rises_at + 90) >= 8) == (0, True)


def test_a_cap_that_falls_is_followed_within_a_round():
    for run in runs(capped(lambda now: 10 if now < 60 else 2), 64.5):
        assert (run.lost, run.limit()) == (0, 2)
        assert run.until(200).lost == 0


def test_control_without_probes_it_sticks(monkeypatch):
    monkeypatch.setattr(adaptive.AdaptiveLimit, "probe", lambda *_: None)
    assert Run(0, capped(lambda now: 1 if now < 20 else 10)).until(500).peak(0, 500) == 1


def test_control_without_a_limit_refusals_never_stop(monkeypatch):
    monkeypatch.setattr(adaptive.AdaptiveLimit, "refused", lambda *_, **__: None)
    assert count(Run(0, capped(3)).until(100).refused_at, 50, 100) > 50


@pytest.mark.parametrize(("share", "least_use"), [(0.01, 0.9), (0.05, 0.75)])
def test_noise_costs_little(share, least_use):
    plain = len(Run(0, lambda *_: None).until(300).served_at)
    for run in runs(lambda run, _: OVERLOAD if run.random.random() < share else None, 300):
        assert (run.lost, len(run.served_at) / plain >= least_use) == (0, True)


def test_other_users_of_the_key_come_and_go():
    def left_to_us(now):
        return [8, 3, 1, 6, 2, 8, 1, 4][int(now // 25) % 8] if now < 400 else 8

    for run in runs(capped(left_to_us), 490):
        assert (run.lost, run.peak(400, 490)) == (0, 8)


@pytest.mark.parametrize("states_wait", [True, False])
def test_a_quota_that_changes_is_used_and_loses_nothing(states_wait):
    quota = per_minute(lambda now: 40 if now < 300 else 20 if now < 600 else 10**6, states_wait)
    for run in runs(quota, 700):
        assert run.lost == 0
        assert count(run.served_at, 0, 600) >= 0.8 * 300
        assert run.peak(600, 700) >= 12


def test_nothing_is_sent_during_a_stated_wait_and_then_one_request_is():
    def once(run, _):
        return BARE._replace(wait=20) if run.now > 10 and not run.refused_at else None

    for run in runs(once, 60, seconds=(2, 2)):
        [refused] = run.refused_at
        assert count(run.sent_at, refused + 0.2, refused + 20) == 0
        assert run.lost == 0
        assert run.peak(0, 60) == run.peak(35, 60) == 16


@pytest.mark.parametrize(
    ("refusal", "plain_takes"), [(CAP, 0), (BARE, 68.2), (OVERLOAD, 68.2), (WITH_WAIT, 5 + 1)]
)
def test_an_outage_teaches_nothing_and_ends_as_soon_as_without_us(refusal, plain_takes):
    for run in runs(lambda *_: refusal, 10_000):
        assert (run.lost, run.limit(), run.limit("provider")) == (16, 0, 0)
        assert max(run.refused_at) < plain_takes + 3


def test_an_outage_in_the_midst_of_work_does_not_leave_the_limit_at_one():
    for run in runs(lambda run, _: OVERLOAD if 30 < run.now < 60 else None, 130):
        assert (run.lost, run.peak(60, 130)) == (0, 16)


def test_an_outage_that_outlasts_the_work_leaves_nothing_learnt():
    for run in runs(lambda run, _: OVERLOAD if run.now > 30 else None, 1000):
        assert (run.lost, run.limit(), run.limit("provider")) == (16, 0, 0)


def test_answers_that_all_begin_and_then_all_fail_teach_nothing():
    gates = Gates()
    attempts = [gates.send(["m"], 0, adaptive=True) for _ in range(12)]
    for attempt in attempts:
        gates.answering(attempt, 0)
    for attempt in attempts:
        gates.end(attempt, OVERLOAD, 2)
        rooms = gates.review(2, bool).rooms
    assert rooms["m"].limit == 0


def test_two_models_that_are_down_do_not_hold_back_a_third():
    for run in runs(
        lambda _, model: None if model == "c" else OVERLOAD, 100, models="ab" + "c" * 8
    ):
        assert (run.limit("provider"), run.peak(90, 100)) == (0, 8)


def test_long_answers_are_not_each_a_probe():
    for run in runs(capped(1), 10_000, models=("m",) * 12, requests=3, seconds=(10, 30)):
        assert (run.lost, count(run.refused_at, 0.2, 10_000) <= 6) == (0, True)


def test_a_request_that_is_always_refused_beside_others_does_not_go_on_for_ever():
    history, pauses = History(), []
    for _ in range(100):
        verdict, history = verdict_for(FACT, history, CAP, Resend.NOW, others_succeed=True)
        pauses.append(verdict.own_pause)
    assert pauses == [None] * 5 + [2] * 12 + [None] * 83


def test_a_wait_is_kept_although_an_old_one_was_never_answered():
    gates = Gates()
    for now in (0, 3600):
        attempt = gates.send(["m"], now, adaptive=False)
        gates.end(attempt, BARE._replace(wait=30), now)
        assert attempt.resend is Resend.NOW


def test_waits_are_kept_for_five_minutes_in_all():
    gates, now, kept = Gates(), 0, []
    for _ in range(4):
        attempt = gates.send(["m"], now, adaptive=False)
        gates.end(attempt, BARE._replace(wait=100), now)
        kept.append(attempt.resend.name)
        now += 100
    assert kept == ["NOW", "NOW", "NOW", "NO"]


def test_a_cap_on_all_models_is_learnt_for_the_provider():
    for run in runs(capped(4), 300, models="ab" * 8):
        assert (run.lost, run.limit("provider") >= 4) == (0, True)
        assert len(run.served_at) >= 0.9 * 4 * 300 / 2.6
        assert count(run.refused_at, 0.2, 300) <= 0.05 * len(run.served_at)


def test_one_models_cap_does_not_hold_back_another():
    def refuses(run, model):
        return CAP if model == "a" and run.serving["a"] >= 2 else None

    for run in runs(refuses, 100, models="ab" * 8):
        assert (run.lost, run.limit("a"), run.limit("provider"), run.peak(50, 100)) == (0, 2, 0, 10)


def test_two_models_with_caps_of_their_own_each_get_theirs():
    def refuses(run, model):
        return CAP if run.serving[model] >= {"a": 2, "b": 5}[model] else None

    for run in runs(refuses, 300, models="ab" * 8):
        assert run.lost == 0
        assert len(run.served_at) >= 0.85 * 7 * 300 / 2.6


def test_a_server_that_loses_every_request_has_its_limit_halved_once():
    gates = Gates()
    for attempt in [gates.send(["m"], 0, adaptive=True) for _ in range(8)]:
        gates.end(attempt, Refusal(Meaning.CRASH), 1)
    assert gates.review(1, bool).rooms["m"].limit == 4


def test_what_was_learnt_lapses():
    run = Run(0, capped(3), requests=1).until(100)
    assert run.gates.review(1000, bool).rooms["m"].limit == 3
    assert run.gates.review(adaptive.LASTS + 100, bool).rooms == {}
