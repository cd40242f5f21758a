"""How many turns fit in memory."""

from .._config.amounts import size_in_bytes
from .._config.options import TurnOptions


def turn_limit(options: TurnOptions, memory: int) -> tuple[int, str]:
    """The limit, and the reason to give someone who waits on it."""
    if options.concurrency != "auto":
        return options.concurrency, "from turn.concurrency"
    options = options.on(lambda: memory)
    fits = (memory - size_in_bytes(options.reserve)) // size_in_bytes(options.memory)
    why = f"one per {options.memory} past the first {options.reserve} of {memory >> 20:,}MiB"
    return max(fits, 1), why
