"""Tells people of a provider's waits and resets, in their own time."""

import time

from ..._text import duration

_DAY = 86400


def local_time(seconds: float, wall: float) -> str:
    """The time of day so many seconds after `wall`, with its date unless that is within a day."""
    form = "%H:%M:%S" if seconds < _DAY else "%H:%M on %d %b"
    return time.strftime(form, time.localtime(wall + min(seconds, 1000 * _DAY) + 0.5))


def closed(seconds: float, wall: float) -> str:
    if seconds <= 0:
        return "being tested after a refusal"
    return f"closed by a refusal until {local_time(seconds, wall)}"


def too_late(seconds: float, wall: float, provider: str, max_wait: float) -> str:
    return (
        f"[opencode-permits] This limit resets at {local_time(seconds, wall)}, in"
        f" {duration(seconds * 1000)}. To have work wait for a reset and then go on, raise"
        f" models.{provider}.maxWait in the plugin's options. It is {duration(max_wait * 1000)}."
    )
