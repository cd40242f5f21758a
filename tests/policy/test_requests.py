import pytest

from opencode_permits._config.validate import validate
from opencode_permits._limits.loaded import Capacity, shared_by
from opencode_permits._policy.facts import Request, TextSize
from opencode_permits._policy.requests import is_overflow, request_claims
from opencode_permits._policy.tokens import Estimator, tokens_in, usage_in


def request(digits=0, session="s", **more):
    known = {"kind": "request", "purpose": "primary", "provider": "p", "model": "m"}
    return Request(lineage=[session], text=TextSize(digits=digits), **known | more)


def claims(models, discovered=False, **fact):
    options = validate({"models": models})
    state = {"prompt": 1000, "discovered": discovered, "alone": False}
    return {c.pool: (c.limit, c.weight) for c in request_claims(options, request(**fact), **state)}


def test_a_request_takes_its_providers_pools_and_its_models():
    models = {"p": {"concurrency": 3}, "p/m": {"tokens": 8000}, "p/other": {"concurrency": 1}}
    assert claims(models) == {
        "requests:p": (3, 1),
        "requests:p/m": (0, 1),
        "tokens:p/m": (8000, 3048),
    }
    assert claims(models, provider="q") == {}


def test_the_answer_weighs_its_reserve_or_its_own_maximum_if_smaller():
    models = {"p": {"tokens": 8000, "outputReserve": 500}}
    assert claims(models, maxOutput=26_000)["tokens:p"] == (8000, 1500)
    assert claims(models, maxOutput=100)["tokens:p"] == (8000, 1100)
    assert claims(models | {"p/m": {"outputReserve": 50}})["tokens:p"] == (8000, 1050)


def test_auto_follows_the_server_or_admits_one_at_a_time():
    auto = {"p": {"concurrency": "auto", "tokens": "auto"}}
    assert claims(auto, discovered=True) == {"requests:p": (None, 1), "tokens:p": (None, 3048)}
    assert (
        claims(auto)
        == claims({"p": {"concurrency": 4, "tokens": "auto"}})
        == {"requests:p": (1, 1)}
    )


def test_a_pool_of_several_models_has_the_room_of_the_smallest():
    assert shared_by([Capacity(8192, 4), Capacity(32_768, 2)]) == (8192, 2)


def test_a_prompt_too_long_by_itself_is_no_shared_overflow():
    assert is_overflow('data: {"error":{"message":"Context size has been exceeded."}}')
    assert not is_overflow("request (9000 tokens) exceeds the available context size (8192 tokens)")


@pytest.mark.parametrize(
    "counts",
    [
        {"prompt_tokens": 100, "cached_tokens": 70},
        {"input_tokens": 100, "cached_tokens": 70},
        {"input_tokens": 10, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 20},
    ],
    ids=["chat", "responses", "anthropic"],
)
def test_usage_in_each_protocol(counts):
    assert usage_in(counts) == (100, 70)


def test_an_estimate_is_the_last_report_plus_what_is_new():
    estimator, per_digit = Estimator(), tokens_in(TextSize(digits=1))
    estimator.learn(request(1000), prompt=400)
    assert estimator.prompt(request(1500)) == pytest.approx(400 + 500 * per_digit, abs=1)


@pytest.mark.parametrize("reported", [400, 4000])
def test_a_first_request_is_judged_by_another_sessions_and_errs_high(reported):
    estimator = Estimator()
    estimator.learn(request(1000), prompt=reported)
    assert reported < estimator.prompt(request(1000, "t")) < reported * 1.25
    # After a compaction too.
    assert reported / 2 < estimator.prompt(request(500)) < reported / 2 * 1.25
    # What it has beyond the other's size gets no discount.
    beyond = estimator.prompt(request(2000, "t")) - estimator.prompt(request(1000, "t"))
    assert beyond >= max(tokens_in(TextSize(digits=1000)), reported) - 1
