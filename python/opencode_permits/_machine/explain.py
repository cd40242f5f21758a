"""What `explain` says of the memory and cores that a shell line would take."""

from collections.abc import Iterator
from pathlib import Path

from .._config.options import MachineOptions
from .._home import store_file
from .._pools import BUDGET, CORES, FREE_MEMORY
from .._store.store import ReadOnlyStore
from .._text import duration
from .costs import GUESS, MB
from .expectations import Costs, Name
from .kinds import kind_of
from .system.checkouts import repository_of


def explain_cost(options: MachineOptions, line: str) -> Iterator[str]:
    if not options.is_on:
        yield 'Memory and cores are not limited or measured here; {"auto": true} would do both.'
        return
    if (kind := kind_of(line)) is None:
        yield "It is on the list of light commands, so it never waits for memory or cores."
        return
    name, store = Name(kind, repository_of(str(Path.cwd()))), ReadOnlyStore(store_file())
    cost = Costs(store).of(name)
    yield f"Its kind is `{kind}`, in {name.repository}."
    if store.trouble:
        yield f"Warning: {store.trouble}."
    if cost is None:
        yield (
            f"None has been measured. The first is taken to need {GUESS.memory / MB:.0f} MB and one"
            " core, and others of its kind start in waves."
        )
    else:
        yield (
            f"Expected: {cost.memory / MB:,.0f} MB at its peak and {cost.cores:.1f} cores, for"
            f" {duration(cost.seconds * 1000)}, by {cost.runs} run{'s' * (cost.runs > 1)}."
        )
    if cost and cost.is_light:
        yield "That is light, so it never waits for memory or cores."
        return
    if options.memory == "auto":
        yield f"It takes the pool {FREE_MEMORY} (what is free, less {options.reserve})."
    elif options.memory:
        yield f"It takes the pool {BUDGET} ({options.memory})."
    if options.cpus:
        cores = "twice the cores" if options.cpus == "auto" else f"{options.cpus:g} cores"
        yield f"It takes the pool {CORES} ({cores})."
