"""The names under which earlier sidecars of this state folder had entries on a server.

Their clients send that work again to this sidecar. If the old entries were left to lapse, each
holder would be counted twice, and each waiter granted to nobody, for a whole TTL.
"""

import hashlib

from .._config.shared import Address
from .._store.store import Store

_KIND = "shared"
_LASTS = 30 * 24 * 3600.0


class Predecessors:
    def __init__(self, store: Store, address: Address, machine: str) -> None:
        self._store = store
        where = hashlib.sha256(f"{address.server} {address.namespace}".encode()).hexdigest()[:16]
        self._machines = [name for name, at, _ in store.recall(_KIND, str) if at == where]
        store.keep(_KIND, machine, where, lasts=_LASTS)

    @property
    def ranges(self) -> list[tuple[str, str]]:
        """The ranges that cover their entries' ids. "/" is the character after "."."""
        return [(f"{machine}.", f"{machine}/") for machine in self._machines]

    def forget(self) -> None:
        while self._machines:
            self._store.forget(_KIND, self._machines.pop())
