"""How limits are learnt, tested and dropped, judged by what a simulated provider saw."""

import pytest

from opencode_permits._facts import Request
from opencode_permits._models.hosted import adaptive
from opencode_permits._models.hosted.gate import Sent
from opencode_permits._models.hosted.gates import Gates
from opencode_permits._models.resends import History, verdict_for
from opencode_permits._outcome import Meaning, Refusal, Resend
from tests.harness.simulation import seeds
from tests.models.simulated_provider import (
    ADAPTIVE,
    BARE,
    CAP,
    OVERLOAD,
    WITH_WAIT,
    Run,
    capped,
    noise,
    spent,
    window,
)

each_seed = pytest.mark.parametrize("seed", seeds(quick=0, slow=2))
SHAPES = {"cap": CAP, "bare": BARE, "overload": OVERLOAD, "with a wait": WITH_WAIT}
ENDLESS = {"models": "m" * 16, "steps": 10**6}
MODEL, PROVIDER = "requests:p/m", "requests:p"


@pytest.mark.parametrize("seed", seeds(quick=0, slow=1))
@pytest.mark.parametrize("seconds", [(1, 2), (10, 30)], ids=["short", "long"])
@pytest.mark.parametrize("cap", [1, 3, 8])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_hidden_cap_is_learnt_from_one_burst_and_seldom_probed(cap, shape, seconds, seed):
    run = Run(seed, capped(cap, SHAPES[shape]), steps=3, seconds=seconds).until()
    assert (run.lost, run.limits[MODEL] - cap in (0, 1)) == (0, True)
    assert run.refusals() <= 6


@each_seed
@pytest.mark.parametrize(("rises_at", "seconds"), [(20, (2, 4)), (101, (2, 4)), (333, (5, 15))])
def test_a_cap_that_rises_from_two_to_ten_is_at_eight_within_ninety_seconds(
    rises_at, seconds, seed
):
    cap = capped(lambda now: 2 if now < rises_at else 10)
    run = Run(seed, cap, seconds=seconds, **ENDLESS).until(rises_at + 90)
    assert (run.lost, run.peak(0, rises_at + 90) >= 8) == (0, True)


@each_seed
def test_a_cap_that_falls_is_followed_within_a_round(seed):
    run = Run(seed, capped(lambda now: 10 if now < 20 else 2), **ENDLESS).until(60)
    assert (run.lost, run.limits[MODEL]) == (0, 2)
    assert run.refusals(24.5) <= 3


def test_control_without_probes_it_sticks(monkeypatch):
    monkeypatch.setattr(adaptive.AdaptiveLimit, "probe", lambda *_: None)
    assert Run(0, capped(lambda now: 1 if now < 20 else 10)).until(120).peak(0, 120) == 1


def test_control_without_a_limit_refusals_never_stop(monkeypatch):
    monkeypatch.setattr(adaptive.AdaptiveLimit, "refused", lambda *_, **__: False)
    assert Run(0, capped(3)).until(50).refusals() > 30


@each_seed
def test_noise_does_not_wear_down_a_real_cap(seed):
    cap, chance = capped(8), noise(0.03)
    run = Run(seed, lambda *asked: cap(*asked) or chance(*asked), **ENDLESS).until(100)
    assert (run.lost, len(run.served_at) >= 0.9 * 8 * 100 / 2.6) == (0, True)


@each_seed
def test_other_users_of_the_key_come_and_go(seed):
    def left_to_us(now):
        return [8, 3, 1, 6, 2, 8, 1, 4][int(now // 25)] if now < 200 else 8

    run = Run(seed, capped(left_to_us), seconds=(3, 6), **ENDLESS).until(290)
    assert (run.lost, run.peak(200, 290)) == (0, 8)


@each_seed
def test_two_sessions_outlast_each_others_long_answers_at_a_cap_of_one(seed):
    run = Run(seed, capped(1), models="mm", steps=3, seconds=(200, 400)).until()
    assert run.lost == 0


@each_seed
def test_a_session_that_is_always_refused_says_nothing_of_the_others(seed):
    def refuses(_, asking):
        return BARE if asking.agent == 0 else None

    plain, ours = (Run(seed, refuses, options, steps=10).until() for options in (None, ADAPTIVE))
    assert sorted(ours.ended_at)[:-1] == pytest.approx(sorted(plain.ended_at)[:-1])


@each_seed
@pytest.mark.parametrize("shape", SHAPES)
def test_an_outage_teaches_nothing_and_ends_as_soon_as_without_us(shape, seed):
    plain, ours = (Run(seed, lambda *_: SHAPES[shape], each).until() for each in (None, ADAPTIVE))
    assert (ours.lost, ours.limits, ours.took < plain.took + 3) == (12, {}, True)


@each_seed
def test_an_outage_that_outlasts_the_work_leaves_nothing_learnt(seed):
    run = Run(seed, lambda run, _: OVERLOAD if run.now > 10 else None).until()
    assert (run.lost, run.limits) == (12, {})


@each_seed
def test_an_outage_leaves_a_real_cap_as_it_was(seed):
    cap = capped(4)
    run = Run(seed, lambda *asked: OVERLOAD if 30 < asked[0].now < 45 else cap(*asked)).until(90)
    assert (run.lost, run.peak(45, 90), run.refusals(46) <= 3) == (0, 4, True)


def test_answers_that_all_begin_and_then_all_fail_teach_nothing():
    gates = Gates()
    attempts = [gates.send(["m"], Sent(True, str(n)), 0) for n in range(12)]
    for attempt in attempts:
        gates.answering(attempt, 0)
    gates.review(1, bool)
    for attempt in attempts:
        gates.end(attempt, Refusal(Meaning.OVERLOAD), 2)
        limits = gates.review(2, bool).limits
    assert limits == {"m": 0}


@each_seed
def test_two_models_that_are_down_do_not_hold_back_a_third(seed):
    def refuses(_, asking):
        return None if asking.model == "c" else OVERLOAD

    plain, ours = (Run(seed, refuses, o, "ab" + "c" * 8).until(40) for o in (None, ADAPTIVE))
    assert len(ours.served_at) >= 0.9 * len(plain.served_at)


def test_a_request_that_is_always_refused_beside_others_does_not_go_on_for_ever():
    fact = Request(kind="request", lineage=["s"], purpose="p", provider="p", model="m", attempts=6)
    history, pauses = History(), []
    for _ in range(100):
        refusal = Refusal(Meaning.CAP)
        verdict, history = verdict_for(fact, history, refusal, Resend.NOW, others_succeed=True)
        pauses.append(verdict.own_pause)
    assert pauses == [None] * 5 + [2] * 12 + [None] * 83


@each_seed
@pytest.mark.parametrize("cap", [1, 4])
def test_a_cap_on_all_models_is_learnt_for_the_provider(cap, seed):
    run = Run(seed, capped(cap), models="ab" * 8, steps=10**6).until(150)
    assert (run.lost, run.limits[PROVIDER] >= cap) == (0, True)
    assert len(run.served_at) >= 0.9 * cap * 150 / 2.6
    assert run.refusals() <= 10


@each_seed
def test_one_models_cap_does_not_hold_back_another(seed):
    def refuses(run, asking):
        return CAP if asking.model == "a" and run.serving["a"] >= 2 else None

    run = Run(seed, refuses, models="ab" * 8).until(30)
    assert (run.lost, run.limits, run.peak(10, 30)) == (0, {"requests:p/a": 2}, 10)


@each_seed
def test_two_models_with_caps_of_their_own_each_get_theirs(seed):
    def refuses(run, asking):
        return CAP if run.serving[asking.model] >= {"a": 2, "b": 5}[asking.model] else None

    run = Run(seed, refuses, models="ab" * 8, steps=10**6).until(150)
    assert (run.lost, len(run.served_at) >= 0.85 * 7 * 150 / 2.6) == (0, True)


def test_a_server_that_loses_every_request_has_its_limit_halved_once():
    gates = Gates()
    for attempt in [gates.send(["m"], Sent(True), 0) for _ in range(8)]:
        gates.end(attempt, Refusal(Meaning.CRASH), 1)
    assert gates.review(1, bool).limits == {"m": 4}


@pytest.mark.parametrize(
    ("lasts", "max_wait"), [(40, "5m"), pytest.param(6 * 3600, "6h", marks=pytest.mark.slow)]
)
def test_work_goes_on_when_a_plan_resets(lasts, max_wait):
    options = {"models": ADAPTIVE["models"] | {"p": {"maxWait": max_wait}}}
    run = Run(0, spent(4, 4 + lasts), options, models="mmmm", steps=4).until()
    assert (run.lost, len(run.served_at)) == (0, 16)
    assert (run.took <= 4 + lasts + 20, len(run.refused_at) <= 8) == (True, True)


def test_control_without_us_it_is_lost():
    assert Run(0, spent(4, 400), None, models="mmmm", steps=4).until().lost == 4


def test_a_reset_that_comes_a_minute_after_its_time_loses_nothing():
    def refuses(run, asking):
        return spent(4, 40)(run, asking) or (window(0) if 40 <= run.now < 100 else None)

    run = Run(0, refuses, models="m", steps=4).until()
    assert (run.lost, run.most_attempts <= 6) == (0, True)
