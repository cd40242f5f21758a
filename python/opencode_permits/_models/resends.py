"""How a failed request is sent again, within the few attempts that opencode gives it."""

from collections.abc import Hashable
from math import inf
from typing import NamedTuple

from .._facts import Request, TextSize
from .._outcome import Meaning, Refusal, Resend
from .._recent import Recent
from .hosted.gate import Crowd
from .tokens import thread_of

# Past this many failures, resends follow opencode's backoff, to save the attempts that are left.
_QUICK_RESENDS = 1
_OWN_PAUSE = 2.0
# We may mistake a refusal that will never lift for a cap, so our own resends are bounded too.
_MOST_OWN_RESENDS = 12
# A request that comes this long after a failure is no retry of it.
_RETRY_COMES_WITHIN = 360.0


class History(NamedTuple):
    """What happened to the earlier attempts of a request."""

    failures: int = 0
    resent: bool = False
    """The last was to be sent again at once, so this one goes to the front of the queue."""
    alone: bool = False
    """One was lost in an overflow, so this one runs with no other beside it."""
    crowd: Crowd | None = None
    told_until: float = -inf
    waited: float = 0.0
    """In stated waits, which are bounded together."""


class Failures:
    """Passes a failed request's history on to its retry. No host says which request that is."""

    def __init__(self) -> None:
        self._latest: Recent[Hashable, tuple[History, float, TextSize]] = Recent()

    def keep(self, request: Request, history: History, now: float) -> None:
        self._latest[thread_of(request)] = history, now, request.text

    def take(self, request: Request, now: float) -> History:
        history, at, text = self._latest.pop(thread_of(request), (History(), now, request.text))
        is_new_prompt = request.prompted and request.text != text
        return History() if is_new_prompt or now - at >= _RETRY_COMES_WITHIN else history


class Verdict(NamedTuple):
    resend: Resend
    own_pause: float | None = None
    """opencode has no attempt left, so the shim is to send it again itself after this long."""
    note: str | None = None
    """To be added to the provider's own message."""


def verdict_for(
    request: Request, history: History, refusal: Refusal, resend: Resend, *, others_succeed: bool
) -> tuple[Verdict, History]:
    """`resend` is what the provider's gates make of this failure."""
    meaning, failures = refusal.meaning, history.failures + 1
    if meaning in (Meaning.OVERFLOW, Meaning.CRASH):
        # If it is lost even alone, opencode's own bounded retries take over.
        resend = Resend.NO if history.alone else Resend.NOW
        return Verdict(resend), History(failures, resent=False, alone=True)

    # An outage must end when opencode would end it. An overload is one, unless it was a cap.
    outlasts = resend is Resend.NOW or (resend is Resend.LATER and meaning is not Meaning.OVERLOAD)
    may_pass = others_succeed or meaning is Meaning.WINDOW
    is_last = request.attempts is not None and 0 <= failures - request.attempts < _MOST_OWN_RESENDS
    own_pause = _OWN_PAUSE if is_last and outlasts and may_pass else None
    # After a stated wait there is nothing to gain by waiting longer.
    if resend is Resend.NOW and failures > _QUICK_RESENDS and refusal.wait is None:
        resend = Resend.LATER
    at_the_front = resend is Resend.NOW and failures <= _QUICK_RESENDS
    return Verdict(resend, own_pause), History(failures, at_the_front, history.alone)
