"""The pools of a model request."""

from collections.abc import Mapping
from typing import NamedTuple

from .._config.options import ANY_PROVIDER, ModelOptions, Options
from .._facts import Request
from .._ledger import Claim, Claims, PoolKey, Room
from .._outcome import Outcome
from .._pools import Requests, RequestsPerMinute, Tokens, TokensPerMinute, plain

_DEFAULTS = ModelOptions()


class Rule(NamedTuple):
    """An entry of `models`, as it applies to one request."""

    key: str
    """What its pools are named for. Under "*" that is the provider."""
    options: ModelOptions
    catch_all: bool = False

    @property
    def adapts(self) -> bool:
        concurrency = self.options.concurrency
        return concurrency == "adaptive" or (self.catch_all and concurrency == "auto")

    @property
    def asks_server(self) -> bool:
        return "auto" in (self.options.concurrency, self.options.tokens)


class Server(NamedTuple):
    """What a local server has told of the context that a request will run in."""

    key: str
    """What that context's pools are named for: the provider, or the model if each has its own."""
    unified: bool


def rules_for(options: Options, request: Request) -> list[Rule]:
    """The model's own rule, if it has one, and then its provider's."""
    own = options.models.get(key := f"{request.provider}/{request.model}")
    rules = [Rule(key, own)] if own else []
    named = options.models.get(request.provider)
    # To say how long to wait is not to take over the provider's limits.
    catch_all = named is None or named.model_fields_set == {"max_wait"}
    if wide := options.models.get(ANY_PROVIDER if catch_all else request.provider):
        # What we would find out by ourselves yields to what the user has said of this model.
        guessed = ("adaptive", "auto") if catch_all else ("adaptive",)
        yielded: dict[str, int] = {
            name: 0
            for name in ("concurrency", "tokens")
            if own and name in own.model_fields_set
            if getattr(wide, name) in guessed and getattr(own, name) != "adaptive"
        }
        wide = wide.model_copy(update=yielded) if yielded else wide
        rules.append(Rule(request.provider, wide, catch_all))
    elif named:
        rules.append(Rule(request.provider, named))
    return rules


def gate_keys(rules: list[Rule], request: Request, account: str) -> list[str]:
    """Where the provider's refusals take effect: the model, and the provider if that learns."""
    keys = [f"{request.provider}/{request.served_as or request.model}"] if rules else []
    keys += [rule.key for rule in rules if rule.adapts and rule.key == request.provider]
    return [key + account for key in keys]


def max_wait(options: Options, request: Request) -> float:
    """In seconds, from the narrowest entry that gives it."""
    keys = f"{request.provider}/{request.model}", request.provider, ANY_PROVIDER
    entries = filter(None, map(options.models.get, keys))
    given = (entry for entry in entries if "max_wait" in entry.model_fields_set)
    return next(given, _DEFAULTS).max_wait_seconds


def output_reserve(rules: list[Rule], request: Request) -> int:
    """The answer has one length whichever pool counts it, so the model's own setting wins."""
    stated = [rule.options for rule in rules if "output_reserve" in rule.options.model_fields_set]
    reserve = (stated or [_DEFAULTS])[0].output_reserve
    return min(reserve, request.max_output or reserve)


def concurrency_claims(
    rules: list[Rule], gates: list[str], server: Server | None, *, tokens: int, alone: bool
) -> Claims:
    """A limit of None follows the pool's own, which is learnt or discovered."""
    wanted: list[tuple[PoolKey, int | None]]
    if any(rule.adapts for rule in rules):
        wanted = [(Requests(key), None) for key in gates]
    else:
        # These only count. A server keeps a stated wait by closing the model's own pool.
        closable = gates if any(rule.options.scope == "shared" for rule in rules) else []
        wanted = [(Requests(key), 0) for key in closable + [rule.key for rule in rules]]
    for rule in rules:
        slots, budget = rule.options.concurrency, rule.options.tokens
        for kind, given in ((Requests, slots), (Tokens, budget)):
            if isinstance(given, int) and given:
                wanted.append((kind(rule.key), given))
        if rule.asks_server and server:
            key = rule.key if "/" in rule.key else server.key
            if slots == "auto":
                wanted.append((Requests(key), None))
            # A cache that is split into slots gives each request its own, so it needs no budget.
            if budget == "auto" and (server.unified or not rule.catch_all):
                wanted.append((Tokens(key), None))
        elif rule.asks_server and not rule.catch_all:
            wanted.append((Requests(rule.key), 1))

    claims = []
    for pool in dict.fromkeys(pool for pool, _ in wanted):
        limits = [limit for each, limit in wanted if each == pool]
        limit = min(filter(None, limits), default=None if None in limits else 0)
        claims.append(Claim(pool, limit, max(tokens, 1) if isinstance(pool, Tokens) else 1, alone))
    return tuple(claims)


def quota_claims(rules: list[Rule], tokens: int) -> Claims:
    claims = []
    for key, options, _ in rules:
        if options.requests_per_minute:
            claims.append(Claim(RequestsPerMinute(key), options.requests_per_minute))
        if options.tokens_per_minute:
            claims.append(Claim(TokensPerMinute(key), options.tokens_per_minute, max(tokens, 1)))
    return tuple(claims)


def stated_quota_claims(key: str, given: Claims, tokens: int) -> Claims:
    """On the quotas that headers may state, except a kind that the user has `given`."""
    kinds = {type(claim.pool) for claim in given}
    claims = Claim(RequestsPerMinute(key), None), Claim(TokensPerMinute(key), None, tokens)
    return tuple(claim for claim in claims if type(claim.pool) not in kinds)


def naming_what_is_loaded(claims: Claims, rooms: Mapping[PoolKey, Room]) -> Claims:
    """Puts a model server's size into claims on shared pools, since Valkey cannot ask for it."""
    return tuple(
        claim._replace(limit=rooms[claim.pool].limit)
        if claim.limit is None and claim.pool in rooms
        else claim
        for claim in claims
    )


def used_by(claim: Claim, outcome: Outcome) -> int:
    """What a request has used of a quota."""
    usage, refusal = outcome.usage, outcome.refusal
    if not isinstance(plain(claim.pool), TokensPerMinute):
        return claim.weight
    if usage and usage.prompt:
        return usage.prompt + usage.output
    return 0 if refusal and refusal.status else claim.weight


def silence_ms(request: Request) -> int | None:
    """How long a request may go unanswered, if the shim has no way to see it fail."""
    return {"title": 5_000, "generate": 60_000}.get(request.purpose)
