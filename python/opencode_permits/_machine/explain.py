"""What `explain` says of the memory and cores that a shell line would take."""

from collections.abc import Iterator
from pathlib import Path

from .._config.options import MachineOptions
from .._home import store_file
from .._pools import BUDGET, CORES, FREE_MEMORY
from .._store.store import ReadOnlyStore
from .._text import duration
from .costs import HEAVY_MEMORY, MB
from .expectations import Costs
from .kinds import kind_of
from .system.checkouts import repository_of


def explain_cost(options: MachineOptions, line: str) -> Iterator[str]:
    if not options.is_on:
        yield 'Memory and cores are not limited or measured here; {"auto": true} would do both.'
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
    if cost.memory >= HEAVY_MEMORY and options.memory == "auto":
        yield f"It takes the pool {FREE_MEMORY} (what is free, less {options.reserve})."
    elif cost.memory >= HEAVY_MEMORY and options.memory:
        yield f"It takes the pool {BUDGET} ({options.memory})."
    if cost.is_busy and options.cpus == "auto":
        yield "It waits for cores only where it would otherwise time out."
    elif cost.is_busy and options.cpus:
        yield f"It takes the pool {CORES} ({options.cpus:g} cores)."
