"""What `explain` says of the memory and cores that a shell line would take."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from .._config.options import Options
from .._home import store_file
from .._ledger import PoolKey
from .._pools import BUDGET, CORES, FREE_MEMORY, limit_in_words
from .._store.store import ReadOnlyStore
from .._text import duration
from .costs import HEAVY_MEMORY, MB
from .expectations import Costs
from .kinds import kind_of
from .system.checkouts import repository_of


def explain_cost(all_options: Options, overrides: Mapping[str, int], line: str) -> Iterator[str]:
    if not (options := all_options.machine).is_on:
        unused = 'the plugin is not listed, or has "auto": false'
        why = '"machine" sets both to 0' if all_options.auto else unused
        yield f"Memory and cores are not limited or measured here, since {why}."
        return
    if not (identity := kind_of(line, str(Path.cwd()))).kind:
        yield "It is on the list of light commands, so it never waits for memory or cores."
        return
    name, store = identity.name_in(repository_of(str(Path.cwd()))), ReadOnlyStore(store_file())
    known = Costs(store).of(name)
    yield f"Its kind is `{name.kind}`, in {name.repository}."
    if store.trouble:
        yield f"Warning: {store.trouble}."
    if known is None:
        yield "No cost is stored for it. The first starts at once, and others follow what it shows."
        return
    cost, runs = known.usual, known.runs
    yield (
        f"Expected: {cost.memory / MB:,.0f} MB at its peak and {cost.cores:.1f} cores, for"
        f" {duration(cost.seconds * 1000)}, by {runs} run{'s' * (runs > 1)}."
    )
    if cost.is_light:
        yield "That is light, so it never waits for memory or cores."

    def takes(pool: PoolKey, configured: str) -> str:
        return f"It takes the pool {pool} ({limit_in_words(pool, overrides, configured)})."

    if cost.memory >= HEAVY_MEMORY and options.memory == "auto":
        yield takes(FREE_MEMORY, f"what is free, less {options.reserve}")
        if overrides.get(BUDGET):
            yield takes(BUDGET, "no limit")
    elif cost.memory >= HEAVY_MEMORY and options.memory:
        yield takes(BUDGET, str(options.memory))
    if cost.is_busy and options.cpus == "auto":
        if overrides.get(CORES):
            yield takes(CORES, "no limit")
        else:
            yield "It waits for cores only where it would otherwise time out."
    elif cost.is_busy and options.cpus:
        yield takes(CORES, f"{options.cpus:g} cores")
