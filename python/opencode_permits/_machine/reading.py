"""What the machine as a whole has at one moment."""

from typing import NamedTuple


class Reading(NamedTuple):
    total: int
    free: int
    """In bytes, like `total`."""
    cores: float
    pressure: str | None = None
    """What the system reports that programs are stalled on."""
    swap: int = 0
    """The bytes that can still be swapped out or compressed before the machine is in danger."""
