"""Reads what a provider says of time: how long to wait, and how much of a quota is left."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple

_NUMBER = r"\d{1,15}(?:\.\d+)?"
_UNITS = {"ms": 0.001, "mil": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_UNIT = r"ms|millis[a-z]*|s(?:ec[a-z]*)?|m(?:in[a-z]*)?|h(?:ours?|rs?)?|d(?:ays?)?"
_PART = rf"({_NUMBER}) ?({_UNIT})(?![a-z])"
# As in "try again in 1m30s", or as in "retryDelay": "45s", whose quotes may be escaped.
_IN_BODY = (
    r"(?:retry|try(?: your request)? again|wait|resets?|available(?: again)?)(?: in| after| for)?"
    rf"(?: about| approximately)? ~?(?P<prose>(?:{_PART}(?:,? and |, | )?)+)"
    r"|retry[_-]?(?:delay|after)(?P<unit>[_-]?ms)?(?:[_-]?seconds)?"
    rf'\\?": ?\\?"?(?P<field>{_NUMBER}[\d.a-z]*)'
)
# A quota that takes longer than this to be whole again is not one for each minute.
_LONGEST_RESET = 90.0

# The names of a quota's limit, remaining and reset headers, the most telling first.
_REQUEST_HEADERS = (
    "anthropic-ratelimit-requests-{}",
    *(f"x-ratelimit-{{}}-{name}" for name in ("requests-minute", "req-minute", "requests")),
)
_TOKEN_HEADERS = (
    # Anthropic's plain "tokens" is whichever of its quotas is tightest, and may be that of output.
    "anthropic-ratelimit-input-tokens-{}",
    "anthropic-ratelimit-tokens-{}",
    *(f"x-ratelimit-{{}}-{name}" for name in ("tokens-minute", "tokens")),
)


class StatedQuota(NamedTuple):
    limit: int
    remaining: int | None
    reset: float | None
    """Seconds until all of it is there again."""


def stated_wait(headers: Mapping[str, str], body: str, now: float) -> float | None:
    """The seconds that a refusal asks for. Header names are in lower case."""
    if (milliseconds := _number(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    if (seconds := _seconds(headers.get("retry-after"), headers, now)) is not None:
        return seconds
    waits = []
    for found in re.finditer(_IN_BODY, body.lower()):
        wait = _seconds(found["prose"] or found["field"], headers, now) or 0
        waits.append(wait / 1000 if found["unit"] else wait)
    if not waits and headers.get("x-ratelimit-remaining") == "0":
        return _seconds(headers.get("x-ratelimit-reset"), headers, now)
    return max(waits, default=None)  # Gemini says it twice, once rounded down


def stated_quotas(
    headers: Mapping[str, str], now: float
) -> tuple[StatedQuota | None, StatedQuota | None]:
    """The quotas for each minute, of requests and of tokens."""

    def first(patterns: tuple[str, ...]) -> StatedQuota | None:
        for pattern in patterns:
            limit, left = (_number(headers.get(pattern.format(n))) for n in ("limit", "remaining"))
            reset = _seconds(headers.get(pattern.format("reset")), headers, now)
            named = "minute" in pattern or pattern.startswith("anthropic")
            if limit and 1 <= limit < 2**31 and (named or _resets_each_minute(limit, left, reset)):
                return StatedQuota(int(limit), None if left is None else int(left), reset)
        return None

    return first(_REQUEST_HEADERS), first(_TOKEN_HEADERS)


def _resets_each_minute(limit: float, left: float | None, reset: float | None) -> bool:
    """The same headers are for a second at one provider and for a day at another."""
    if reset is None or reset > _LONGEST_RESET:
        return False
    # Early in the day a daily quota is soon whole again too, but its rate of refill gives it away.
    used = limit - (limit if left is None else left)
    return not (used and abs(reset * limit / used / _UNITS["d"] - 1) < 0.05)


def _number(text: str | None) -> float | None:
    return float(text) if text and re.fullmatch(_NUMBER, text.strip()) else None


def _seconds(text: str | None, headers: Mapping[str, str], now: float) -> float | None:
    """From now until what `text` says: seconds, a time since 1970, a date, or as in "6m0s"."""
    if not text:
        return None
    # The provider's own clock is the one that its dates go by.
    now = _date(headers.get("date", "")) or now
    if (number := _number(text)) is not None:
        if number < 1e9:
            return number
        return max((number / 1000 if number > 1e12 else number) - now, 0)
    if date := _date(text):
        return max(date - now, 0)
    parts = re.findall(_PART, text.lower())
    unit = (_UNITS.get(name[:3]) or _UNITS[name[0]] for _, name in parts)
    return sum(float(count) * next(unit) for count, _ in parts) if parts else None


def _date(text: str) -> float | None:
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            return parse(text).timestamp()
    return None
