"""Reads what a provider says of time: how long to wait, and how much of a quota or plan is left.

Header names are in lower case. `now` is the wall clock.
"""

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
_VALUE = r'\\?": ?\\?"?'  # what follows the name of a field, whose quotes may be escaped
# As in "try again in 1m30s", or as in "retryDelay": "45s".
_WAIT = (
    r"(?:retry|try(?: your request)? again|wait|resets?|available(?: again)?)(?: in| after| for)?"
    rf"(?: about| approximately)? ~?(?P<prose>(?:{_PART}(?:,? and |, | )?)+)"
    r"|retry[_-]?(?:delay|after)(?P<unit>[_-]?ms)?(?:[_-]?seconds)?"
    rf"{_VALUE}(?P<field>{_NUMBER}[\d.a-z]*)"
)
# Fields that give a reset. A length of time comes first, since no wrong clock can spoil it.
_RESET_FIELDS = (
    rf"resets?_?(?:in_seconds|after_seconds|delay){_VALUE}({_NUMBER}[\d.a-z]*)",
    rf"(?:resets?_?at|ratelimit-reset){_VALUE}(\d{{10,13}})\b",
)
_RESET_DATE = (
    r"(?:reset|renew|refresh|regain|again|until|将在|将于)\D{0,30}"
    r"(?P<day>\d{4}-\d\d-\d\d)(?:t| | at )(?P<time>\d\d:\d\d(?::\d\d(?:\.\d+)?)?)"
    r" ?\(?(?P<utc>z\b|utc|gmt)?(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?"
)
# Z.ai gives China's time without saying so, and other servers are likely to run on UTC. The earlier
# reading is tried first, since one that is too early costs a request, and one too late costs hours.
_UNSAID_ZONES = ("+08:00", "+00:00")
# A reset that lies further in the past than this is not the one that the provider is waiting for.
_JUST_PASSED = 120.0
# A quota that takes longer than this to be whole again is not one to wait for.
_LONGEST_REFILL = 90.0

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
_UNIFIED = "anthropic-ratelimit-unified"


class StatedQuota(NamedTuple):
    limit: int
    remaining: int
    reset: float
    """Seconds until all of it is there again."""


class Window(NamedTuple):
    """A plan's allowance for some hours or days."""

    name: str
    """For people, as in "5h" or "7d"."""
    used: float
    """1.0 is all of it."""
    reset: float | None
    """Seconds until it begins afresh."""


def stated_wait(headers: Mapping[str, str], body: str, now: float) -> float | None:
    """The seconds that a refusal asks for."""
    if (milliseconds := _number(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    if (seconds := _seconds(headers.get("retry-after"), headers, now)) is not None:
        return seconds
    waits = []
    for found in re.finditer(_WAIT, body.lower()):
        wait = _seconds(found["prose"] or found["field"], headers, now) or 0
        waits.append(wait / 1000 if found["unit"] else wait)
    # Gemini says it twice, once rounded down.
    return max(waits) if waits else _wait_for_refill(headers, now)


def stated_reset(headers: Mapping[str, str], body: str, now: float) -> float | None:
    """The seconds until the reset that a refusal's body gives in a field, or as a date."""
    text = body.lower()
    readings = [found[1] for field in _RESET_FIELDS if (found := re.search(field, text))]
    if date := re.search(_RESET_DATE, text):
        zone = f"{date['sign'] or '+'}{date['hours'] or '':0>2}:{date['minutes'] or '00'}"
        zones = [zone] if date["utc"] or date["sign"] else _UNSAID_ZONES
        readings += [f"{date['day']}T{date['time']}{each}" for each in zones]
    resets = (_seconds(reading, headers, now) for reading in readings)
    return next((reset for reset in resets if reset is not None), None)


def stated_quotas(
    headers: Mapping[str, str], now: float
) -> tuple[StatedQuota | None, StatedQuota | None]:
    """The quotas that are soon whole again, of requests and of tokens."""

    def first(patterns: tuple[str, ...]) -> StatedQuota | None:
        for pattern in patterns:
            limit, left = (_number(headers.get(pattern.format(n))) for n in ("limit", "remaining"))
            reset = _seconds(headers.get(pattern.format("reset")), headers, now)
            if reset is None and "minute" in pattern:
                reset = _UNITS["m"]
            if limit is None or left is None or reset is None:
                continue
            if 1 <= limit < 2**31 and reset <= _LONGEST_REFILL:
                return StatedQuota(int(limit), int(min(left, limit)), reset)
        return None

    return first(_REQUEST_HEADERS), first(_TOKEN_HEADERS)


def windows_in(headers: Mapping[str, str], now: float) -> list[Window]:
    return _anthropic_windows(headers, now) + _codex_windows(headers, now)


def spent_windows(headers: Mapping[str, str], now: float) -> list[Window]:
    """Those that stand in the way. None does while the account pays for what exceeds its plan."""
    statuses = (headers.get(f"{_UNIFIED}-{name}", "") for name in ("status", "overage-status"))
    has_credits = headers.get("x-codex-credits-has-credits", "").lower() in ("true", "1")
    if has_credits or any(status.startswith("allowed") for status in statuses):
        return []
    spent = [window for window in windows_in(headers, now) if window.used >= 1]
    if not spent and headers.get(f"{_UNIFIED}-status") == "rejected":
        return [Window("plan", 1.0, _seconds(headers.get(f"{_UNIFIED}-reset"), headers, now))]
    return spent


def _anthropic_windows(headers: Mapping[str, str], now: float) -> list[Window]:
    pattern = re.compile(rf"{_UNIFIED}-(\d+[hd][\w-]*)-(?:utilization|status)")
    windows = []
    for name in sorted({found[1] for found in map(pattern.fullmatch, headers) if found}):
        used = _number(headers.get(f"{_UNIFIED}-{name}-utilization"))
        if headers.get(f"{_UNIFIED}-{name}-status") == "rejected":
            used = max(used or 0, 1.0)
        if used is not None:
            reset = _seconds(headers.get(f"{_UNIFIED}-{name}-reset"), headers, now)
            windows.append(Window(re.sub("[_-]", " ", name), used, reset))
    return windows


def _codex_windows(headers: Mapping[str, str], now: float) -> list[Window]:
    windows = []
    for rank in ("primary", "secondary"):
        percent, minutes, at, after = (
            headers.get(f"x-codex-{rank}-{name}")
            for name in ("used-percent", "window-minutes", "reset-at", "reset-after-seconds")
        )
        used, length = _number(percent), _number(minutes)
        if used is not None and (used or length):  # a plan's missing window is all zeros
            name = _span(length * _UNITS["m"]) if length else rank
            windows.append(Window(name, used / 100, _seconds(after or at, headers, now)))
    return windows


def _span(seconds: float) -> str:
    # Codex has given five hours as 299 minutes, so the largest unit that nearly fits is taken.
    unit = next((unit for unit in "dh" if seconds >= 0.99 * _UNITS[unit]), "m")
    return f"{round(seconds / _UNITS[unit], 1):g}{unit}"


def _wait_for_refill(headers: Mapping[str, str], now: float) -> float | None:
    if headers.get("x-ratelimit-remaining") == "0":
        return _seconds(headers.get("x-ratelimit-reset"), headers, now)
    # Beside a count of what remains, a reset tells when all is back, and some is back far sooner.
    resets = (
        _seconds(value, headers, now)
        for name, value in headers.items()
        if re.match("x-rate-?limit-reset", name)
        and name.replace("reset", "remaining") not in headers
    )
    return min(filter(None, resets), default=None)


def _number(text: str | None) -> float | None:
    return float(text) if text and re.fullmatch(_NUMBER, text.strip()) else None


def _seconds(text: str | None, headers: Mapping[str, str], now: float) -> float | None:
    """From now until what `text` says: seconds, a time since 1970, a date, or as in "6m0s"."""
    if not text:
        return None
    if (number := _number(text)) is None:
        moment = _date(text)
    elif number < 1e9:
        return number
    else:
        moment = number / 1000 if number > 1e12 else number
    if moment is not None:
        # The provider's own clock is the one that its dates go by.
        left = moment - (_date(headers.get("date", "")) or now)
        return max(left, 0) if left >= -_JUST_PASSED else None
    parts = re.findall(_PART, text.lower())
    unit = (_UNITS.get(name[:3]) or _UNITS[name[0]] for _, name in parts)
    return sum(float(count) * next(unit) for count, _ in parts) if parts else None


def _date(text: str) -> float | None:
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            return parse(text).timestamp()
    return None
