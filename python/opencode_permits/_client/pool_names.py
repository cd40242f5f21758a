"""Guesses which pool a person meant, when they gave `limit` a name that no pool has."""

from difflib import get_close_matches

from .._config.options import ANY_PROVIDER, ModelOptions, Options
from .._pools import BUDGET, CORES, FREE_MEMORY, MODEL_KINDS, TURNS, Parts, parse

_FIELDS = {
    "concurrency": "requests",
    "tokens": "tokens",
    "requestsPerMinute": "requests-per-minute",
    "tokensPerMinute": "tokens-per-minute",
}
_OPTIONS = {
    "subagent:machine": '"subagent": {{"concurrency": {0}}}',
    BUDGET: '"machine": {{"memory": "{0}MB"}}',
    CORES: '"machine": {{"cpus": {1}}}',
}


def exists(name: str, in_use: list[str], options: Options) -> bool:
    """Whether work takes a pool of this name now, or will."""
    pool = parse(name)
    if not pool.prefix and pool.kind in MODEL_KINDS and _model_entry(pool, options):
        return True
    if pool.prefix and is_shared(name, options):
        return True
    named = name in options.pools and options.pools[name].scope == "machine"
    return named or name in in_use or name in _machine_wide(options)


def is_shared(name: str, options: Options) -> bool:
    """Whether the options make this pool a shared one. The name need not have its prefix."""
    pool = parse(name)
    entries = {
        "": options.pools.get(pool.subject),
        "subagent": options.subagent if pool.subject == "slots" else None,
    }
    entry = _model_entry(pool, options) if pool.kind in MODEL_KINDS else entries.get(pool.kind)
    return entry is not None and entry.scope == "shared"


def _model_entry(pool: Parts, options: Options) -> ModelOptions | None:
    keys = pool.subject, pool.provider, ANY_PROVIDER
    return next((options.models[key] for key in keys if key in options.models), None)


def _machine_wide(options: Options) -> list[str]:
    memory, subagent = options.machine.memory, options.subagent
    made = {
        "subagent:machine": subagent and subagent.scope == "machine",
        FREE_MEMORY: memory == "auto",
        BUDGET: memory,
        CORES: options.machine.cpus,
    }
    return [TURNS, *(pool for pool, is_made in made.items() if is_made)]


def option_for(pool: str, limit: int) -> str | None:
    """What opencode.json must have for there to be such a pool."""
    return _OPTIONS[pool].format(limit, CORES.figure(limit)) if pool in _OPTIONS else None


def meant(name: str, in_use: list[str], options: Options) -> list[str]:
    """The pools that the option called `name` makes, or else those that are spelt much like it."""
    option, _, field = name.rpartition(".")
    if field not in _FIELDS:
        option, field = name, "concurrency"

    def under(prefix: str) -> list[str]:
        return [pool for pool in in_use if pool.startswith(prefix)]

    match option.removeprefix("machine."):
        case "subagent" | "subagents":
            return under("subagent:") or ["subagent:machine"]
        case "tool" | "tools" | "step":
            return under("step:")
        case "turn" | "turns":
            return [TURNS]
        case "memory":
            return [BUDGET]  # A limit on FREE_MEMORY would count all other programs too.
        case "cpus":
            return [CORES]
    pool, key = option.removeprefix("pools."), option.removeprefix("models.")
    if scoped := under(f"pool:{pool}:"):
        return scoped
    if pool != name and exists(pool, in_use, options):
        return [pool]
    model = f"{_FIELDS[field]}:{key}"
    if key != name or key in options.models or model in in_use:
        return [model]
    if name in _OPTIONS:
        return []
    return get_close_matches(name, {*in_use, *options.pools} - {name}, n=1)
