"""The waits of the recovery protocol, in seconds.

Tests shorten them through the environment, which reaches every process that they start. The
variables are private, and no option: a user who shortened these would lose what they protect.
"""

import os


def _seconds(variable: str, default: float) -> float:
    return float(os.environ.get(variable) or default * 1000) / 1000


def patience() -> float:
    """How long a client goes without a sidecar before it calls that an outage."""
    return _seconds("_OPENCODE_PERMITS_PATIENCE_MS", 10)


def recovery_pause() -> float:
    """How long a new sidecar grants nothing, so that the last one's holders can be counted."""
    return _seconds("_OPENCODE_PERMITS_RECOVERY_MS", 2)
