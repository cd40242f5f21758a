"""What the model is told of a long wait. No title or command belongs here: it goes in a prompt."""

from collections import Counter
from collections.abc import Mapping

from .._pools import parse
from .._text import MARK, duration, printable
from .waits import RESTART, Cause

_LONG = 10.0
# A second cause is named only if it cost this share of what the main one did.
_WORTH_NAMING = 0.25
_UNSEEN = "a permit"
_PHRASES = {
    "step": "other tool calls of its step",
    "subagent": "a subagent slot",
    "memory": "memory",
    "free-memory": "memory",
    "cpus": "cores",
    "new-command": "the first command of its kind",
    "lent": "the permit that this agent was started under",
    "pause": "the user to end a pause of all new work",
}


def wait_note(seconds: float, charged: Mapping[Cause, float]) -> str | None:
    """`charged` lacks the time before this sidecar heard of the call."""
    if seconds < _LONG:
        return None
    shares: Counter[str] = Counter({_UNSEEN: 0})
    for cause, share in charged.items():
        shares[_phrase(cause.pool)] += round(share * 1000)
    least = _WORTH_NAMING * max(shares.values())
    causes = " and ".join(phrase for phrase, share in shares.most_common(2) if share >= least)
    return (
        f"{MARK} This call waited {duration(seconds * 1000)} for {causes}, and then ran as usual."
        " You need not try it again because of the wait."
    )


def _phrase(family: str) -> str:
    if family == RESTART:
        return _UNSEEN
    pool = parse(family)
    named = f"room in the pool `{printable(pool.subject, 40)}`"
    return _PHRASES.get(pool.kind or family, named)  # Some families are only a kind's name.
