import pytest

from opencode_permits._config.validate import validate
from opencode_permits._facts import Request, TextSize
from opencode_permits._models.claims import (
    Server,
    concurrency_claims,
    gate_keys,
    output_reserve,
    quota_claims,
    rules_for,
)
from opencode_permits._models.local.loaded import Capacity, shared_by
from opencode_permits._models.tokens import Estimator, tokens_in, usage_in
from opencode_permits._outcome import Usage


def request(digits=0, session="s", **more):
    known = {"kind": "request", "purpose": "primary", "provider": "p", "model": "m"}
    return Request(lineage=[session], text=TextSize(digits=digits), **known | more)


def claims(models, server=None, account="", auto=False, **fact):
    asked = request(**fact)
    rules = rules_for(validate({"models": models, "auto": auto}), asked)
    tokens, gates = 1000 + output_reserve(rules, asked), gate_keys(rules, asked, account)
    found = concurrency_claims(rules, gates, server, tokens=tokens, alone=False)
    return {
        claim.pool: (claim.limit, claim.weight) for claim in found + quota_claims(rules, tokens)
    }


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
    assert claims(auto, Server("p", unified=False)) == {
        "requests:p": (None, 1),
        "tokens:p": (None, 3048),
    }
    assert (
        claims(auto)
        == claims({"p": {"concurrency": 4, "tokens": "auto"}})
        == {"requests:p": (1, 1)}
    )


def test_a_pool_of_several_models_has_the_room_of_the_smallest():
    assert shared_by([Capacity(8192, 4), Capacity(32_768, 2)]) == (8192, 2)


def test_a_model_with_a_context_of_its_own_has_pools_of_its_own():
    found = claims({"p": {"concurrency": "auto", "tokens": "auto"}}, Server("p/m", unified=False))
    assert found == {"requests:p": (0, 1), "requests:p/m": (None, 1), "tokens:p/m": (None, 3048)}


def test_the_catch_all_gives_each_provider_without_a_key_its_own_pools():
    models = {"*": {"concurrency": 2, "requestsPerMinute": 9}, "q": {"concurrency": 5}}
    assert claims(models) == {"requests:p": (2, 1), "requests-per-minute:p": (9, 1)}
    assert claims(models, provider="q") == {"requests:q": (5, 1)}


def test_adaptive_pools_are_for_the_served_model_and_the_account():
    found = claims({"p": {"concurrency": "adaptive"}}, account="#ab", servedAs="real")
    assert found == {"requests:p/real#ab": (None, 1), "requests:p#ab": (None, 1)}
    assert claims({"p/m": {"concurrency": "adaptive"}}) == {"requests:p/m": (None, 1)}


def test_under_auto_a_server_that_cannot_tell_is_adaptive_and_only_a_unified_one_has_a_budget():
    adaptive = {"requests:p/m": (None, 1), "requests:p": (None, 1)}
    assert claims({}, auto=True) == claims({}, Server("p", unified=False), auto=True) == adaptive
    assert claims({}, Server("p", unified=True), auto=True) == adaptive | {"tokens:p": (None, 3048)}


@pytest.mark.parametrize("given", [0, 5])
def test_what_would_be_learnt_yields_to_a_number(given):
    assert claims({"p/m": {"concurrency": given}}, auto=True) == {
        "requests:p/m": (given, 1),
        "requests:p": (0, 1),
    }
    for key in "p", "*":
        assert claims({key: {"concurrency": given}}, auto=True) == {"requests:p": (given, 1)}


@pytest.mark.parametrize(
    "counts",
    [
        {"prompt_tokens": 100, "cached_tokens": 70, "completion_tokens": 5},
        {"input_tokens": 100, "cached_tokens": 70, "output_tokens": 5},
        {
            "input_tokens": 10,
            "cache_read_input_tokens": 70,
            "cache_creation_input_tokens": 20,
            "output_tokens": 5,
        },
        {
            "promptTokenCount": 100,
            "cachedContentTokenCount": 70,
            "candidatesTokenCount": 2,
            "thoughtsTokenCount": 3,
        },
        {
            "inputTokens": 10,
            "cacheReadInputTokens": 70,
            "cacheWriteInputTokens": 20,
            "outputTokens": 5,
        },
    ],
    ids=["chat", "responses", "anthropic", "gemini", "bedrock"],
)
def test_usage_in_each_protocol(counts):
    assert usage_in(counts) == (100, 70, 5)


def test_an_estimate_is_the_last_report_plus_what_is_new():
    estimator, per_digit = Estimator(), tokens_in(TextSize(digits=1))
    estimator.learn(request(1000), Usage(400, 0))
    assert estimator.prompt(request(1500)) == pytest.approx(400 + 500 * per_digit, abs=1)


@pytest.mark.parametrize("reported", [400, 4000])
def test_a_first_request_is_judged_by_another_sessions_and_errs_high(reported):
    estimator = Estimator()
    estimator.learn(request(1000), Usage(reported, 0))
    assert reported < estimator.prompt(request(1000, "t")) < reported * 1.25
    # After a compaction too.
    assert reported / 2 < estimator.prompt(request(500)) < reported / 2 * 1.25
    # What it has beyond the other's size gets no discount.
    beyond = estimator.prompt(request(2000, "t")) - estimator.prompt(request(1000, "t"))
    assert beyond >= max(tokens_in(TextSize(digits=1000)), reported) - 1
