"""Sizes and durations, as people type them in options and commands.

The libraries give the units their meaning. Both make something of almost any text, such as one
byte of "1,5GB", so a pattern first lets through only what has one meaning. They are imported when
they are needed, since `run` reads its `--timeout` here and must stay small.
"""

import math
import re
from collections.abc import Callable
from functools import lru_cache

_NUMBER = r"\d{1,15}(\.\d+)?"
SIZE = rf"^({_NUMBER} ?[KMGTkmgt][Ii]?[Bb]?|(100|\d{{1,2}}(\.\d+)?) ?%)$"
DURATION = rf"^({_NUMBER} ?[A-Za-z]+ ?){{1,5}}$"


def is_share(size: object) -> bool:
    return isinstance(size, str) and size.endswith("%")


def absolute(size: str, memory: Callable[[], int]) -> str:
    """A share such as "50%" becomes a size. `memory` gives the machine's, in bytes."""
    return f"{math.ceil(memory() * float(size[:-1]) / 100e6)}MB" if is_share(size) else size


@lru_cache(maxsize=64)
def size_in_bytes(size: str) -> int:
    """`size` matches `SIZE` and is `absolute`. "8G" is 8 GB, and "8Gi" is 8 GiB."""
    from pydantic import ByteSize, TypeAdapter

    return int(TypeAdapter(ByteSize).validate_python(size.lower().removesuffix("b") + "b"))


@lru_cache(maxsize=64)
def seconds_in(duration: str) -> float:
    """Raises ValueError unless it is a time with a unit, such as "90s", "1h30m" or "10 min"."""
    from pytimeparse2 import parse  # type: ignore[import-untyped]

    seconds = parse(duration) if re.fullmatch(DURATION, duration) else None
    if not isinstance(seconds, int | float):
        raise ValueError('use a time such as "90s", "10m" or "6h"')
    return seconds
