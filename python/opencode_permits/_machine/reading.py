"""What the machine as a whole has at one moment."""

from typing import NamedTuple

from .._config.amounts import size_in_bytes


class Reading(NamedTuple):
    total: int
    free: int
    """In bytes, like `total`."""
    cores: float
    pressure: str | None = None
    """What the system reports that programs are stalled on."""
    swap: int = 0
    """The bytes that can still be swapped out or compressed before the machine is in danger."""

    @property
    def used(self) -> int:
        return self.total - self.free

    def usable(self, reserve: str) -> int:
        return self.total - size_in_bytes(reserve)
