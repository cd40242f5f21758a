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
        """What a request adds to its pools' names. The first account and address add nothing.

        An address is hashed, since it can hold a password.
        """
        ids = {"account": request.account}
        # The hosts differ in whether they tell a provider's usual address, and how it ends.
        if url := (request.base_url or "").rstrip("/").removesuffix("/v1"):
            ids["address"] = sha256(url.encode(errors="replace")).hexdigest()[:4]
        others = [
            id
            for kind, id in ids.items()
            if self._first.setdefault((kind, request.provider), id) != id
        ]
        return "#" + "-".join(others) if others else ""

    def keep(self, lasts: float) -> None:
        """Call after storing anything under a pool's name, whose meaning depends on these."""
        for (kind, provider), id in self._first.items():
            self._store.keep(kind, provider, id, lasts=max(lasts, LASTS))
