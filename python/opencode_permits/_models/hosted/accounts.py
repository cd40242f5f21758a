"""Tells apart the accounts and addresses of one provider, since each has limits of its own."""

from hashlib import sha256

from ..._facts import Request
from ..._store.store import Store
from .adaptive import LASTS

_KINDS = "account", "address"


class Accounts:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._first = {
            (kind, provider): id for kind in _KINDS for provider, id, _ in store.recall(kind, str)
        }

    def suffix(self, request: Request) -> str:
        """What a request adds to its pools' names. The first account and address add nothing."""
        # An address can hold a password, and the name of a pool is shown and stored.
        address = sha256((request.base_url or "").encode(errors="replace")).hexdigest()[:4]
        others = [
            id
            for kind, id in zip(_KINDS, (request.account, address), strict=True)
            if self._first.setdefault((kind, request.provider), id) != id
        ]
        return "#" + "-".join(others) if others else ""

    def keep(self, lasts: float) -> None:
        """Call after storing anything under a pool's name, whose meaning depends on these."""
        for (kind, provider), id in self._first.items():
            self._store.keep(kind, provider, id, lasts=max(lasts, LASTS))
