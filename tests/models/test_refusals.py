import json

import pytest

from opencode_permits._models.hosted.headers import stated_quotas, windows_in
from opencode_permits._models.hosted.refusals import is_mistaken_for_a_long_prompt, meaning_of
from opencode_permits._outcome import Meaning
from tests.harness.kv_cache import OVERFLOW
from tests.harness.refusals import FINAL, PER_MINUTE, TOO_MANY, WINDOW, Shape, error, gemini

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
        Shape(429, error("Weekly limit reached."), (("retry-after", "5"),)),
        Shape(429, error("Usage limit reached. It resets at 2027-01-14 12:00:00.")),
        Shape(429, error("Usage limit reached. You will regain access on 2027-02-01.")),
        Shape(429, error("Insufficient balance."), (("retry-after", "600"),)),
        Shape(429, error("A paid plan is required for this model.", type="rate_limit_error")),
        Shape(429, "[1313][Your requests have been limited.][abc]"),
        Shape(400, error("Invalid schema for function 'get_rate_limit'.")),
        Shape(400, error("Unknown name 'get_rate_limit'.")),
        Shape(None, error("The model called the tool 'is_throttled', which does not exist.")),
        Shape(500, error("Aborted by a concurrent modification.")),
        Shape(400, error("Too many tokens in the prompt.")),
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
        (400, "You have exceeded this key's rate limit.", QUOTA),
        (429, "Quota exceeded, check your billing details. Please retry in 9s.", QUOTA),
        (None, "Your request rate grew too fast.", QUOTA),
        (None, "Too many tokens, please wait.", QUOTA),
        (429, "Two concurrent requests at most. An upgrade is required for more.", CAP),
        (500, "Too many concurrent generations.", CAP),
        (429, '{"message":"No capacity is left","status":"RESOURCE_EXHAUSTED"}', OVERLOAD),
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
        ({"x-rate-limit-reset-requests": "8"}, "", 8),
        ({"x-ratelimit-reset-tokens": "1m", "x-ratelimit-remaining-tokens": "0"}, "", None),
        ({"retry-after": "86400"}, "Rate limit is exceeded.", 86400),
        ({}, "Rate limit reached. Please try again in 2h13m4s.", 7984),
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


@pytest.mark.parametrize("name", WINDOW)
def test_a_spent_window_has_its_reset_however_near_or_far(name):
    for seconds in 0, 3, 40, 17_000, 600_000:
        assert read(*WINDOW[name](NOW + seconds, NOW))[:2] == (Meaning.WINDOW, seconds)


@pytest.mark.parametrize(
    ("text", "wait"),
    [
        ("resets at 2027-01-15 18:00:00", 7200),  # in China
        ("resets at 2027-01-15 10:00:00", 7200),  # there it is long past, so in UTC
        ("resets at 2027-01-15 15:59:30", 0),
        ("resets at 2027-01-15 18:00:00 +0900 JST", 3600),
        ("resets at 2027-01-15 03:30 (UTC-5)", 1800),
        ("You will regain access on 2027-01-16 at 08:00 UTC.", 86400),
        ("将在 2027-01-15 16:10:00 重置", 600),
        (f'"resets_at": {NOW + 90}', 90),
        ('"quotaResetDelay": "1h2m3s"', 3723),
    ],
)
def test_a_reset_in_the_body(text, wait):
    assert read(429, f"Usage limit reached, {text}")[:2] == (Meaning.WINDOW, wait)


@pytest.mark.parametrize(
    ("status", "text", "mistaken"),
    [
        (429, "Too many tokens.", True),
        (429, "Too many tokens per day, please wait.", True),
        (None, 'throttlingException {"message": "Too many tokens"}', True),
        (429, "Too many requests.", False),
        (400, "Too many tokens.", False),
        (None, "Too many tokens in the prompt.", False),
        (429, "Too many tokens for this model's context length.", False),
    ],
)
def test_only_a_limit_is_kept_from_causing_a_compaction(status, text, mistaken):
    assert is_mistaken_for_a_long_prompt(status, text) is mistaken


def named(prefix, **values):
    return {f"{prefix}-{name.replace('_', '-')}": str(value) for name, value in values.items()}


UNIFIED = "anthropic-ratelimit-unified"
CLAUDE = named(f"{UNIFIED}-5h", utilization=1.02, reset=NOW + 50) | named(
    f"{UNIFIED}-7d", utilization=0.4, status="allowed"
)
CODEX = named("x-codex-primary", used_percent=100, window_minutes=299, reset_at=NOW + 50) | named(
    "x-codex-secondary", used_percent=12.5, window_minutes=10080, reset_after_seconds=9000
)


def test_windows_in_headers():
    assert windows_in(CLAUDE, NOW) == [("5h", 1.02, 50), ("7d", 0.4, None)]
    assert windows_in(CODEX, NOW) == [("5h", 1, 50), ("7d", 0.125, 9000)]
    absent = named("x-codex-secondary", used_percent=0, window_minutes=0)
    assert windows_in(absent | named("x-codex-primary", used_percent="nan"), NOW) == []


@pytest.mark.parametrize(
    ("status", "headers", "expected"),
    [
        (429, CLAUDE, (Meaning.WINDOW, 50)),
        (429, CODEX, (Meaning.WINDOW, 50)),
        (429, CODEX | {"x-codex-secondary-used-percent": "100"}, (Meaning.WINDOW, 9000)),
        (429, named(UNIFIED, status="rejected", reset=NOW + 70), (Meaning.WINDOW, 70)),
        (429, {f"{UNIFIED}-5h-status": "rejected", "retry-after": "9"}, (Meaning.WINDOW, 9)),
        (429, {f"{UNIFIED}-5h-status": "rejected"}, (Meaning.FINAL, None)),
        (429, CODEX | {"x-codex-primary-used-percent": "99"}, (QUOTA, None)),
        (429, CODEX | {"x-codex-credits-has-credits": "True"}, (QUOTA, None)),
        (429, CLAUDE | named(UNIFIED, overage_status="allowed"), (QUOTA, None)),
        (529, CLAUDE, (OVERLOAD, None)),
    ],
)
def test_headers_tell_whether_a_window_is_what_stands_in_the_way(status, headers, expected):
    assert read(status, "", headers)[:2] == expected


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
        (triple("x-ratelimit-{}-req-minute", 60, 7, None), ((60, 7, 60), None)),
        (triple("x-ratelimit-{}-req-minute", 60, None, 5), (None, None)),
        (triple("x-ratelimit-{}-tokens", 3000, 3000, None), (None, None)),
        (triple("x-ratelimit-{}-tokens", -1, -1, 0), (None, None)),
    ],
)
def test_quota_headers(headers, quotas):
    assert stated_quotas(headers, NOW) == quotas
