"""What a failed model request means.

The status does not tell. Caps arrive as 402, 403, 429 and 503, and an exhausted plan as a 429,
sometimes with a short wait. So the words decide, and the status only where no word is known.
"""

import re
from collections.abc import Mapping
from functools import cache

from ..._outcome import Meaning, Refusal
from .headers import spent_windows, stated_reset, stated_wait


def _code(*codes: int) -> str:
    """In a field of its own, or before the message, as in "[1302][...]"."""
    return rf'("(status )?code": ?"?|\[(?=\d+\]\[))({"|".join(map(str, codes))})\b'


# The first row that matches decides. Text is matched in lower case, with a space for each "_" and
# "-" and between the words of camelCase. To add a provider, add its words or codes to a row.
_TABLE: list[tuple[Meaning, list[str]]] = [
    (
        Meaning.OVERFLOW,  # llama.cpp and LM Studio
        [r"context size has been exceeded", r"failed to find free space in the kv"],
    ),
    (Meaning.CRASH, [r"model has crashed without"]),  # LM Studio with MLX
    (
        # The request or the account is at fault, so no reset will help.
        Meaning.FINAL,
        [
            _code(1113, 1309, 1311, 1313),  # Z.ai
            _code(1008),  # MiniMax
            r'\b(limit|quota value)"?: ?"?0\b(?!\.)',
            r"request too large|can only afford|(prompt|input) (is )?too (long|large)",
            r"(context (length|window|size)|maximum context)",
        ],
    ),
    (
        # Either row of windows is final too, unless the reset is known.
        Meaning.WINDOW,
        [
            _code(1308, 1310, 1316, 1317),  # Z.ai
            _code(2056),  # MiniMax
            r"(\bper|/) ?(day|week|month)\b|\b(daily|weekly|monthly|hourly)\b|\b[rt]pd\b",
            r"\b(hour|day|week|month) (\w+ )?(quota|limit)|使用上限",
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
        Meaning.WINDOW,
        [
            r"(usage|plan) limit|(plan|free) quota",
            r"quota (is |has been )?(exhausted|used up)|quota (will )?resets? (in|after|at)\b",
        ],
    ),
    (
        Meaning.FINAL,
        [
            r"insufficient (\w+ )?(quota|balance|credit|fund)",
            r"(spend(ing)?|credit) limit|budget (has been )?exceeded",
            r"(out of|no|not enough|more) (\w+ )?(credit|fund|balance)",
            r"(credit|balance).{0,20}(low|exh)",
            r"(plan|trial|key|token) (has )?expired",
            r"(usage|credits?|plan|upgrade) (is |are )?required|does not comply",
            # These are only advice, if the provider also says when to come back.
            r"^(?!.*(retry|try again) (in|after) \d)"
            r".*(billing|payment|subscription|recharge|top ?up\b)",
        ],
    ),
    # The provider's own lack of room often comes under the code of a quota.
    (Meaning.OVERLOAD, [r"(at|over|no|insufficient) capacity|capacity (exceeded|exhausted)"]),
    (
        Meaning.QUOTA,
        [
            r"rate ?limit|request rate|too many requests|throttl|slow down",
            r"resource (has been )?exhausted|too many tokens.{0,20}(wait|processed)",
        ],
    ),
    (Meaning.OVERLOAD, [_code(1305), r"overload|\bbusy\b|high (load|demand)"]),
]
_SOON_LIFTS = (Meaning.CAP, Meaning.QUOTA, Meaning.OVERLOAD)
_TOO_MANY = 429
_BY_STATUS = {_TOO_MANY: Meaning.QUOTA, 503: Meaning.OVERLOAD, 529: Meaning.OVERLOAD}
# A bad key or a missing model is final, whatever else the page says.
_NEVER_A_CAP = frozenset({401, 404, 413})
# These blame the request itself, so they are final unless the words leave no doubt.
_BAD_REQUEST = frozenset({400, 422})
_BEYOND_DOUBT = (
    r"too many (concurrent )?requests|concurren\w+ (request )?limit|throttl(ed|ing)"
    r"|rate ?limit(ed| error| (\w+ ){0,2}(exceeded|reached))|(exceed|reach|hit).{0,40}rate ?limit"
)
# The user chose a tool's name, so it can have any words in it.
_NAME_OF_A_TOOL = r"(?i)\b(tool|function)\W{1,5}(name\W{1,5})?[\w.-]+"
# Servers also fail over things that merely happen at once, such as two writes. A cap has a bound.
_OF_A_BOUND = (
    rf"{_code(1302, 1041)}|limit|\bmax|too many|exceed|\bhigh|\bonly|slot|not (allow|support)"
)
# Gemini asks for a wait of under a minute even when its quota for the day is spent. So a wait that
# short is a window's reset only where the words show that it was worked out from the window.
_SHORT_WAIT = 60.0
_WORKED_OUT = r"reset|\bhour|\bused \d"
# opencode takes these for a prompt that is too long, unless the message also says "rate limit".
_LIKE_A_LONG_PROMPT = (
    r"too many tokens|token limit exceeded|exceeds the limit of \d|exceeded model token limit"
    r"|reduce the length of the messages"
)


def meaning_of(status: int | None, headers: Mapping[str, str], body: str, now: float) -> Refusal:
    """`status` is None for an error mid-stream. `now` is the wall clock, for dates."""
    words = _words_of(body)
    meaning, wait = _meaning_in(words, status), stated_wait(headers, body, now)
    # A spent plan may be worded as any other quota, and then only the headers tell.
    spent = spent_windows(headers, now) if meaning in (Meaning.QUOTA, Meaning.WINDOW) else []
    if spent or meaning is Meaning.WINDOW:
        resets = [stated_reset(headers, body, now), *(window.reset for window in spent)]
        if known := [reset for reset in resets if reset is not None]:
            return Refusal(Meaning.WINDOW, max(known), status)
        if wait is not None and (spent or wait > _SHORT_WAIT or re.search(_WORKED_OUT, words)):
            return Refusal(Meaning.WINDOW, wait, status)
        return Refusal(Meaning.FINAL, None, status)
    return Refusal(meaning, wait if wait and meaning in _SOON_LIFTS else None, status)


def is_mistaken_for_a_long_prompt(status: int | None, body: str) -> bool:
    """Whether this is a provider's limit, to which opencode would reply with a compaction."""
    words = _words_of(body)
    is_limit = _meaning_in(words, status) in (*_SOON_LIFTS, Meaning.WINDOW)
    return is_limit and re.search(_LIKE_A_LONG_PROMPT, words) is not None


def _words_of(body: str) -> str:
    return re.sub(r"[\s_-]+|(?<=[a-z])(?=[A-Z])", " ", re.sub(_NAME_OF_A_TOOL, "", body)).lower()


def _meaning_in(words: str, status: int | None) -> Meaning:
    if status in _NEVER_A_CAP:
        return Meaning.FINAL
    meanings = (meaning for meaning, pattern in _rows() if pattern.search(words))
    fitting = (meaning for meaning in meanings if not _is_chance(meaning, words, status))
    return next(fitting, _BY_STATUS.get(status or 0, Meaning.FINAL))


def _is_chance(meaning: Meaning, words: str, status: int | None) -> bool:
    """Whether the words of a limit are in an error that is about something else."""
    if status == _TOO_MANY or meaning not in _SOON_LIFTS:
        return False
    if status in _BAD_REQUEST:
        return not re.search(_BEYOND_DOUBT, words)
    return meaning is Meaning.CAP and not re.search(_OF_A_BOUND, words)


@cache
def _rows() -> list[tuple[Meaning, re.Pattern[str]]]:
    return [(meaning, re.compile("|".join(patterns))) for meaning, patterns in _TABLE]
