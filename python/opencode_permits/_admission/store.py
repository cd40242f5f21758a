"""What admission needs of the store, where what is learnt outlasts the sidecar.

`_history/store.py` has the store itself, which nothing here may import.
"""

from collections.abc import Iterator
from typing import Protocol, TypeVar

T = TypeVar("T")


class Store(Protocol):
    trouble: str | None
    """A warning for the user, if something could not be read or kept."""

    def recall(self, kind: str, shape: type[T]) -> Iterator[tuple[str, T, float]]:
        """Each name and value of a kind, and what to add to its times to make them this clock's."""

    def keep(self, kind: str, name: str, value: object, *, lasts: float) -> None: ...

    def forget(self, kind: str, name: str) -> None: ...

    def learnt(self, pool: str, limit: int, cause: str) -> None:
        """For `report`: a pool has a new limit, learnt from `cause`, such as "a 429"."""
