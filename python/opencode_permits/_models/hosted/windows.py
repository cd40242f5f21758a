"""How much of a plan's windows is used, where headers tell. It informs, and holds nothing back."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ..._pools import Requests, is_within, parse
from ..._scheduler import Clock
from ..._store.store import Store
from ..._text import duration, local_time, printable
from .headers import windows_in

_WARN_AT = 0.9
_LASTS_WITHOUT_RESET = 3600.0


class _Use(NamedTuple):
    used: float
    resets_at: float | None
    """By the wall clock, as `lapses` is."""
    lapses: float
    warned: bool


class Windows:
    def __init__(self, clock: Clock, store: Store) -> None:
        self._clock = clock
        self._store = store
        # By the provider's pool and the window's name, with a space between.
        self._uses = {name: use for name, use, _ in store.recall("window", _Use)}

    def hear(self, plan: str, headers: Mapping[str, str], warn: Callable[[str], None]) -> None:
        """`plan` is the provider, with what its account adds to a pool's name."""
        wall = self._clock.wall()
        for name, used, reset in windows_in(headers, wall):
            key = f"{Requests(plan)} {name}"
            before = self._current().get(key)
            resets_at = None if reset is None else wall + reset
            lapses = resets_at or wall + _LASTS_WITHOUT_RESET
            warned = before is not None and before.warned
            if used >= _WARN_AT and not warned:
                when = "" if reset is None else f" It resets at {local_time(reset, wall)}."
                provider = printable(parse(Requests(plan)).provider, 40)
                warn(f"{provider} has used {used:.0%} of its {name} window.{when}")
            self._uses[key] = use = _Use(used, resets_at, lapses, warned or used >= _WARN_AT)
            if before is None or f"{before.used:.0%}" != f"{used:.0%}" or use.warned != warned:
                self._store.keep("window", key, use, lasts=lapses - wall)

    def notes(self) -> dict[str, str]:
        wall, notes = self._clock.wall(), dict[str, list[str]]()
        for key, use in self._current().items():
            pool, _, name = key.partition(" ")
            left = f", resets in {duration((use.resets_at - wall) * 1000)}" if use.resets_at else ""
            notes.setdefault(pool, []).append(f"{name} window {use.used:.0%} used{left}")
        return {pool: "; ".join(facts) for pool, facts in notes.items()}

    def forget(self, name: str) -> None:
        for key in [key for key in self._uses if is_within(key.partition(" ")[0], name)]:
            del self._uses[key]
            self._store.forget("window", key)

    def _current(self) -> dict[str, _Use]:
        self._uses = {
            key: use for key, use in self._uses.items() if self._clock.wall() < use.lapses
        }
        return self._uses
