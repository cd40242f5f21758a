"""The pools of a model request, and what its failure means."""

import re

from .._config.options import ModelOptions, Options
from .._ledger import Claim, Claims
from .facts import Request
from .pools import Requests, Tokens

# The cache that all requests share ran out. A prompt that is too long by itself is worded
# otherwise, and is opencode's to handle, by compacting.
_OVERFLOW = re.compile(r"context size has been exceeded|failed to find free space in the KV", re.I)


def model_keys(provider: str, model: str) -> tuple[str, str]:
    return provider, f"{provider}/{model}"


def entries_for(options: Options, request: Request) -> dict[str, ModelOptions]:
    keys = model_keys(request.provider, request.model)
    return {key: options.models[key] for key in keys if key in options.models}


def needs_discovery(entry: ModelOptions) -> bool:
    return "auto" in (entry.concurrency, entry.tokens)


def request_claims(
    options: Options, request: Request, *, prompt: int, discovered: bool, alone: bool
) -> Claims:
    """If the server's capacity has been `discovered`, "auto" follows the pools' own limits."""
    entries = entries_for(options, request)
    # The answer has one length whichever pool counts it: the model's own setting wins.
    stated = [e for e in entries.values() if "output_reserve" in e.model_fields_set]
    reserve = (stated or [ModelOptions()])[-1].output_reserve
    weight = max(prompt + min(reserve, request.max_output or reserve), 1)

    claims = []
    for key, entry in entries.items():
        slots = None if entry.concurrency == "auto" else entry.concurrency
        tokens = None if entry.tokens == "auto" else entry.tokens
        if needs_discovery(entry) and not discovered:
            slots, tokens = 1, tokens or 0
        claims.append(Claim(Requests(key), slots, 1, alone))
        if tokens != 0:
            claims.append(Claim(Tokens(key), tokens, weight, alone))
    return tuple(claims)


def is_overflow(error: str | None) -> bool:
    return bool(error and _OVERFLOW.search(error))


def silence_ms(request: Request) -> int | None:
    """How long a request may go unanswered, if the shim has no way to see it fail."""
    return {"title": 5_000, "generate": 60_000}.get(request.purpose)
