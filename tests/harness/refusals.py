"""Refusals in the shapes that providers' docs and users' reports give. None was seen first-hand."""

import time
from datetime import datetime, timedelta, timezone
from math import ceil
from typing import NamedTuple


class Shape(NamedTuple):
    status: int | None
    """None is a frame mid-stream, under status 200."""
    body: object
    headers: tuple = ()

    def send(self, exchange):
        exchange.ended = time.time()
        if self.status is None:
            exchange.delta({"role": "assistant", "content": ""})
            exchange.send(self.body)
        else:
            exchange.reply(self.status, self.body, dict(self.headers))


def error(message, **more):
    return {"error": {"message": message, **more}}


def gemini(quota_id, seconds, limit=15):
    message = (
        "You exceeded your current quota, please check your plan and billing details. For more"
        " information on this error, head to the rate-limits page. * Quota exceeded for metric:"
        f" generate_content_free_tier_requests, limit: {limit}\nPlease retry in {seconds}s."
    )
    details = [
        {"@type": "google.rpc.QuotaFailure", "violations": [{"quotaId": quota_id}]},
        {"@type": "google.rpc.RetryInfo", "retryDelay": f"{int(seconds)}s"},
    ]
    return Shape(429, error(message, code=429, status="RESOURCE_EXHAUSTED", details=details))


def anthropic(seconds):
    body = {"type": "error"} | error("Your rate limit was exceeded.", type="rate_limit_error")
    return Shape(429, body, (("retry-after", str(seconds)),))


PER_MINUTE = "GenerateRequestsPerMinutePerProjectPerModel-FreeTier"
KIMI = error("You've reached your concurrent request limit.", type="permission_error")
NIM = error("ResourceExhausted: Worker local total request limit reached (71/32)")
IN_FLIGHT = (
    "This request would exceed your available credits given your current in-flight requests."
)

TOO_MANY_TOKENS = Shape(429, error("Too many tokens, please wait before trying again."))

TOO_MANY = {
    "zai-1302": Shape(429, error("High concurrency usage of this API.", code="1302")),
    "zai-1305": Shape(429, error("The service may be temporarily overloaded", code="1305")),
    "kimi": Shape(403, KIMI),
    "kimi-stream": Shape(None, KIMI),
    "openrouter": Shape(402, error(IN_FLIGHT, metadata={"reason": "in_flight_budget_exhausted"})),
    "nim": Shape(503, NIM),
    "nim-stream": Shape(None, NIM),
    "bare-429": Shape(429, ""),
    "anthropic-529": Shape(529, {"type": "error"} | error("Overloaded", type="overloaded_error")),
    "minimax": Shape(200, {"base_resp": {"status_code": 1041, "status_msg": "conn limit"}}),
    "wait-in-header": anthropic(1),
    "wait-in-body": gemini(PER_MINUTE, 1.0),
}

FINAL = {
    "no credit": Shape(402, error("This request requires more credits. You can only afford 12.")),
    "zai plan": Shape(429, error("Usage limit reached for 5 hour.", code="1308")),
    "kimi plan": Shape(403, error("You've reached your usage limit for this billing cycle.")),
    "openai quota": Shape(
        429, error("You exceeded your current quota.", code="insufficient_quota")
    ),
    "gemini day": gemini("GenerateRequestsPerDayPerProjectPerModel-FreeTier", 2.0),
    "bad key": Shape(401, error("Incorrect API key provided.", code="invalid_api_key")),
}


def _date(reset, zone):
    return datetime.fromtimestamp(ceil(reset), timezone(timedelta(hours=zone)))


def _codex(reset, now, status=429):
    when = {"resets_at": ceil(reset), "resets_in_seconds": ceil(reset - now)}
    body = error("The usage limit has been reached", type="usage_limit_reached", **when)
    return Shape(status, body)


def _unified(reset, now):
    window = {"status": "rejected", "5h-status": "rejected", "5h-reset": str(ceil(reset))}
    headers = tuple((f"anthropic-ratelimit-unified-{name}", v) for name, v in window.items())
    return anthropic(0)._replace(headers=headers)


def _zai(reset, now):
    message = f"Usage limit reached for 5 hour. Your limit will reset at {_date(reset, 8):%F %T}"
    return Shape(429, error(message, code="1308"))


def _minimax(reset, now):
    message = f"usage limit exceeded, resets at {_date(reset, 0):%FT%TZ}"
    return Shape(200, {"base_resp": {"status_code": 2056, "status_msg": message}})


def _go(reset, now):
    message = f"5-hour usage limit reached. Resets in {ceil((reset - now) / 60)}min."
    body = {"type": "error"} | error(message, type="GoUsageLimitError")
    return Shape(429, body, (("retry-after", str(ceil(reset - now))),))


def _in_words(status, message):
    return lambda reset, now: Shape(status, error(message.format(ceil(reset - now))))


# A plan's spent window. Each takes the time of the reset and the time now, as `time.time()` does.
WINDOW = {
    "codex": _codex,
    "codex-stream": lambda reset, now: _codex(reset, now, status=None),
    "anthropic": _unified,
    "zai": _zai,
    "minimax": _minimax,
    "go": _go,
    "gemini": _in_words(429, "This model is used up. Your quota will reset after {}s."),
    "groq": _in_words(429, "Too many tokens per day (TPD): Limit 90, Used 88. Try again in {}s."),
    "copilot": _in_words(429, "You are over your 5 hour session limits. Retry after {} seconds."),
    "forbidden": _in_words(403, "You've reached your usage limit. It resets in {} seconds."),
}
