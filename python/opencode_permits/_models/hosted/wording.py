"""Tells people of a reset that is too late to wait for."""

from ..._text import MARK, duration, local_time


def too_late(seconds: float, wall: float, provider: str, max_wait: float) -> str:
    return (
        f"{MARK} This limit resets at {local_time(seconds, wall)}, in"
        f" {duration(seconds * 1000)}. To have work wait for a reset and then go on, raise"
        f" models.{provider}.maxWait in the plugin's options. It is {duration(max_wait * 1000)}."
    )
