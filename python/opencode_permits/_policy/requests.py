"""The pools of a model request, and what its failure means."""

import re
from typing import NamedTuple

from .._config.options import ModelOptions, Options
from .._ledger import Claim, Claims
from .facts import Request

# The cache that all requests share ran out. A prompt that is too long by itself is worded
# otherwise, and is opencode's to handle, by compacting.
_OVERFLOW = re.compile(r"context size has been exceeded|failed to find free space in the KV", re.I)


class Capacity(NamedTuple):
    """What a model server has loaded."""

    tokens: int
    slots: int


def entries_for(options: Options, request: Request) -> dict[str, ModelOptions]:
    keys = request.provider, f"{request.provider}/{request.model}"
    return {key: options.models[key] for key in keys if key in options.models}


def needs_discovery(entry: ModelOptions) -> bool:
    return "auto" in (entry.concurrency, entry.tokens)


def request_claims(
    options: Options, request: Request, *, prompt: int, capacity: Capacity | None, alone: bool
) -> Claims:
    entries = entries_for(options, request)
    # The answer has one length whichever pool counts it: the model's own setting wins.
    stated = [e for e in entries.values() if "output_reserve" in e.model_fields_set]
    reserve = (stated or [ModelOptions()])[-1].output_reserve
    weight = max(prompt + min(reserve, request.max_output or reserve), 1)

    claims = []
    for key, entry in entries.items():
        slots, tokens = _limits(entry, capacity)
        claims.append(Claim(f"requests:{key}", slots, max(slots, 1) if alone else 1))
        if tokens:
            claims.append(Claim(f"tokens:{key}", tokens, max(weight, tokens) if alone else weight))
    return tuple(claims)


def _limits(entry: ModelOptions, capacity: Capacity | None) -> tuple[int, int]:
    tokens, slots = capacity or (0, 1)
    if entry.concurrency != "auto" and (capacity or entry.tokens != "auto"):
        slots = entry.concurrency
    return slots, tokens if entry.tokens == "auto" else entry.tokens


def is_overflow(error: str | None) -> bool:
    return bool(error and _OVERFLOW.search(error))


def silence_ms(request: Request) -> int | None:
    """How long a request may go unanswered, where opencode would not tell of its failure."""
    return {"title": 5_000, "generate": 60_000}.get(request.purpose)
