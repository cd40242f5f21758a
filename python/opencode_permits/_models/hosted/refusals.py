"""What a failed model request means.

The status does not tell. Caps arrive as 402, 403, 429 and 503, and an exhausted plan as a 429,
sometimes with a short wait. So the words decide, and the status only where no word is known.
"""

import re
from collections.abc import Mapping
from functools import cache

from ..._outcome import LONGEST_WAIT, Meaning, Refusal
from .headers import stated_wait


def _code(*codes: int) -> str:
    return rf'"(status )?code": ?"?({"|".join(map(str, codes))})\b'


# The first row that matches decides. Text is matched in lower case, with a space for each "_" and
# "-" and between the words of camelCase. To add a provider, add its words or codes to a row.
_TABLE: list[tuple[Meaning, list[str]]] = [
    (
        Meaning.OVERFLOW,  # llama.cpp and LM Studio
        [r"context size has been exceeded", r"failed to find free space in the kv"],
    ),
    (Meaning.CRASH, [r"model has crashed without"]),  # LM Studio with MLX
    (
        # The request is at fault, or the limit that is named will not lift within minutes.
        Meaning.FINAL,
        [
            _code(1113, 1308, 1309, 1310, 1316, 1317),  # Z.ai
            _code(1008, 2056),  # MiniMax
            r"(\bper|/) ?(day|week|month)\b|\b(daily|weekly|monthly|hourly)\b|\b[rt]pd\b",
            r"\b(hour|day|week|month) (\w+ )?(quota|limit)",
            r'\b(limit|quota value)"?: ?"?0\b(?!\.)',
            r"request too large|can only afford|(prompt|input) (is )?too (long|large)",
            r"(context (length|window|size)|maximum context)",
        ],
    ),
    (
        # This row and the next come before the words of money, since a refusal often adds that
        # a dearer plan would allow more.
        Meaning.CAP,
        [
            _code(1302, 1041),
            r"concurren|simultaneous|in flight|parallel (request|call|stream|connection)",
            r"too many (active |open |pending )?(connection|stream|session)",
            r"too many (active|pending)",
            r"total request limit|requests? at (a|the same) time|at once\b",
            r"no (free |available )?slot",
        ],
    ),
    (
        Meaning.QUOTA,
        [
            _code(1002, 1039, 1303),
            r"\bper ?(min|sec)|/ ?min\b|\b[rtq]p[ms]\b",
            r"error code#token limit",  # DashScope, which words it as OpenAI does no credit
        ],
    ),
    (
        Meaning.FINAL,
        [
            r"insufficient (\w+ )?(quota|balance|credit|fund)",
            r"(usage|spend(ing)?|credit|plan) limit",
            r"(out of|no|not enough|more) (\w+ )?(credit|fund|balance)",
            r"(credit|balance).{0,20}(low|exh)",
            r"billing|payment|subscription|recharge|top ?up\b",
            r"(plan|trial|key|token) (has )?expired",
            r"budget (has been )?exceeded|(plan|free) quota",
            r"quota (is |has been )?(exhausted|used up)",
        ],
    ),
    (
        Meaning.QUOTA,
        [r"rate ?limit|too many requests|throttl|resource (has been )?exhausted|slow down"],
    ),
    (
        Meaning.OVERLOAD,
        [_code(1305), r"overload|\bbusy\b|(at|over|no|insufficient) capacity|high (load|demand)"],
    ),
]
_BY_STATUS = {429: Meaning.QUOTA, 503: Meaning.OVERLOAD, 529: Meaning.OVERLOAD}
# A bad key or a missing model is final, whatever else the page says.
_NEVER_A_CAP = frozenset({401, 404, 413})
# These blame the request itself, which may well speak of "parallel" or "concurrent" tool calls. So
# they are final unless the words leave no doubt.
_BAD_REQUEST = frozenset({400, 422})
_BEYOND_DOUBT = r"too many (concurrent )?requests|concurren\w+ (request )?limit|throttl|rate ?limit"


def meaning_of(status: int | None, headers: Mapping[str, str], body: str, now: float) -> Refusal:
    """`status` is None for an error mid-stream. `now` is the wall clock, for dates."""
    words = re.sub(r"[\s_-]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", body)).lower()
    meaning = next((meaning for meaning, pattern in _rows() if pattern.search(words)), None)
    meaning = meaning or _BY_STATUS.get(status or 0, Meaning.FINAL)
    if status in _NEVER_A_CAP:
        meaning = Meaning.FINAL
    if meaning not in (Meaning.CAP, Meaning.QUOTA, Meaning.OVERLOAD):
        return Refusal(meaning, None, status)
    if status in _BAD_REQUEST and not re.search(_BEYOND_DOUBT, words):
        return Refusal(Meaning.FINAL, None, status)
    wait = stated_wait(headers, body, now)
    if wait and wait > LONGEST_WAIT:
        return Refusal(Meaning.FINAL, None, status)
    return Refusal(meaning, wait or None, status)


@cache
def _rows() -> list[tuple[Meaning, re.Pattern[str]]]:
    return [(meaning, re.compile("|".join(patterns))) for meaning, patterns in _TABLE]
