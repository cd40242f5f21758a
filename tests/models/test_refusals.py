import json

import pytest

from opencode_permits._models.hosted.headers import stated_quotas
from opencode_permits._models.hosted.refusals import meaning_of
from opencode_permits._outcome import Meaning
from tests.harness.kv_cache import OVERFLOW
from tests.harness.refusals import FINAL, PER_MINUTE, TOO_MANY, Shape, error, gemini

NOW = 1_800_000_000  # 2027-01-15T08:00:00Z
CAP, QUOTA, OVERLOAD = Meaning.CAP, Meaning.QUOTA, Meaning.OVERLOAD


def read(status, body, headers=()):
    text = body if isinstance(body, str) else json.dumps(body)
    return meaning_of(status, dict(headers), text, NOW)


@pytest.mark.parametrize("name", TOO_MANY)
def test_too_many_is_never_final(name):
    assert read(*TOO_MANY[name]).meaning in (CAP, QUOTA, OVERLOAD)


@pytest.mark.parametrize(
    "shape",
    [
        *FINAL.values(),
        *(Shape(429, error("", code=str(code))) for code in (1113, 1309, 1310, 1316, 1317)),
        *(Shape(200, {"base_resp": {"status_code": code}}) for code in (1008, 2056)),
        gemini(PER_MINUTE, 3.0, limit=0),
        Shape(429, error("", type="rate_limit_error", code="enforced_spend_limit_reached")),
        Shape(429, error("Request too large for gpt-4o on tokens per min (TPM): Limit 30000")),
        Shape(429, error("Sorry, you have been rate-limited.", code="user_weekly_rate_limited")),
        Shape(429, error("Rate limit exceeded: free-models-per-day")),
        Shape(429, error("Rate limit is exceeded."), (("retry-after", "86400"),)),
        Shape(429, error("Rate limit reached. Please try again in 2h13m4s.")),
        Shape(400, error("request (9000 tokens) exceeds the available context size (8192 tokens)")),
        Shape(400, error("Your credit balance is too low to access the API.")),
        Shape(400, error("Unsupported parameter: 'parallel_tool_calls'.")),
        Shape(400, error("API Error: 400 due to tool use concurrency issues.")),
        Shape(429, error("hour allocated quota exceeded.")),
        Shape(429, error("You are using a Trial key, which is limited to 1000 API calls / month.")),
        Shape(401, "<html>Too many requests with a bad key</html>"),
        Shape(403, error("Forbidden")),
        Shape(500, error("Internal server error")),
        Shape(None, error("The model produced invalid content.")),
    ],
    ids=lambda shape: str(shape.body)[:70],
)
def test_what_waiting_will_not_mend_is_final(shape):
    assert read(*shape)[:2] == (Meaning.FINAL, None)


@pytest.mark.parametrize(
    ("status", "text", "meaning"),
    [
        (403, "Maximum simultaneous streams for this key: 2. Upgrade your subscription.", CAP),
        (400, '{"code":"TooManyConcurrentRequests"}', CAP),
        (429, "Only one request at a time is allowed", CAP),
        (429, "Limit is 20 requests per minute. Add a payment method to raise it.", QUOTA),
        (400, '{"__type":"ThrottlingException"}', QUOTA),
        (429, '{"error":{"type":"engine_overloaded_error"}}', OVERLOAD),
        (None, "The server is busy, please retry later", OVERLOAD),
        (503, "<html>Service Unavailable</html>", OVERLOAD),
        (500, json.dumps(OVERFLOW), Meaning.OVERFLOW),
        (None, "The model has crashed without additional information.", Meaning.CRASH),
    ],
)
def test_other_wordings(status, text, meaning):
    assert read(status, text).meaning is meaning


@pytest.mark.parametrize(
    ("headers", "text", "wait"),
    [
        ({"retry-after": "7"}, "", 7),
        ({"retry-after": "7", "retry-after-ms": "6500"}, "", 6.5),
        ({"retry-after": "Fri, 15 Jan 2027 08:00:30 GMT"}, "", 30),
        # Our own clock is an hour fast.
        (
            {
                "retry-after": "Fri, 15 Jan 2027 07:00:30 GMT",
                "date": "Fri, 15 Jan 2027 07:00:00 GMT",
            },
            "",
            30,
        ),
        ({"x-ratelimit-remaining": "0", "x-ratelimit-reset": f"{NOW + 12}000"}, "", 12),
        ({}, json.dumps(gemini(PER_MINUTE, 45.14551691).body), 45.14551691),
        ({}, '{"retryDelay": "45s"}', 45),
        ({}, "Please try again in 1m30.5s. Visit our site", 90.5),
        ({}, "Please try again in 250ms.", 0.25),
        ({}, "Please retry after 20 seconds", 20),
        ({}, "Wait 2 minutes and 5 seconds", 125),
        ({}, '{"retry_after": 3}', 3),
        ({}, '{"retry_after_ms": 300}', 0.3),
        *(({"retry-after": bad}, "", None) for bad in ("0", "-5", "soon", "nan", "inf", "")),
        ({}, "Retry 3 more times", None),
    ],
)
def test_a_stated_wait(headers, text, wait):
    assert read(429, text, headers).wait == pytest.approx(wait)


@pytest.mark.parametrize("piece", ["wait 1", "1s ", "a", " ", "retry in 1m", "credit ", "1."])
def test_no_body_takes_long_to_read(piece):
    """A pattern that backtracked would run into the suite's timeout."""
    assert read(429, "try again in " + piece * (4000 // len(piece))).status == 429


def triple(pattern, limit, remaining, reset):
    values = {"limit": limit, "remaining": remaining, "reset": reset}
    return {pattern.format(name): str(value) for name, value in values.items() if value is not None}


@pytest.mark.parametrize(
    ("headers", "quotas"),
    [
        (
            triple("anthropic-ratelimit-requests-{}", 50, 49, "2027-01-15T08:00:02Z")
            | triple("anthropic-ratelimit-tokens-{}", 8000, 8000, None)
            | triple("anthropic-ratelimit-input-tokens-{}", 30_000, 9000, "2027-01-15T08:00:42Z"),
            ((50, 49, 2), (30_000, 9000, 42)),
        ),
        (
            triple("x-ratelimit-{}-requests", 500, 499, "120ms")
            | triple("x-ratelimit-{}-tokens", 200_000, 1000, "59.7s"),
            ((500, 499, 0.12), (200_000, 1000, 59.7)),
        ),
        # Groq's requests are for a day.
        (triple("x-ratelimit-{}-requests", 14_400, 14_000, "40m0s"), (None, None)),
        (
            triple("x-ratelimit-{}-requests-day", 1000, 5, 33_000)
            | triple("x-ratelimit-{}-tokens-minute", 60_000, 100, 11.5),
            (None, (60_000, 100, 11.5)),
        ),
        (triple("x-ratelimit-{}-req-minute", 60, None, None), ((60, None, None), None)),
        (triple("x-ratelimit-{}-requests", 1000, 999, "1m26.4s"), (None, None)),
        (triple("x-ratelimit-{}-tokens", 3000, 3000, None), (None, None)),
        (triple("x-ratelimit-{}-tokens", -1, -1, 0), (None, None)),
    ],
)
def test_quota_headers(headers, quotas):
    assert stated_quotas(headers, NOW) == quotas
