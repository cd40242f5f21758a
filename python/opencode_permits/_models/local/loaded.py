"""The room in the pools of a local model server, from what it says that it has loaded."""

from collections.abc import Iterable
from typing import NamedTuple


class Capacity(NamedTuple):
    tokens: int
    slots: int


class Loaded(NamedTuple):
    capacity: Capacity
    one_of_several: bool = False
    """The server has other models loaded too, each with a context of its own."""


def shared_by(loaded: Iterable[Capacity]) -> Capacity:
    """The room in a pool that covers several models. It must not overflow any one of them."""
    tokens, slots = zip(*loaded, strict=True)
    return Capacity(min(tokens), min(slots))
