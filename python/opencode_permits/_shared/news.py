"""What a server tells `_models` of other machines' requests and limits. Times are in seconds."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from .._ledger import PoolKey
from .._pools import Sharing
from .._scheduler import Work


class Learnt(NamedTuple):
    limit: int
    """What the server enforces. It is above `proven` during a probe, and 0 is no limit."""
    proven: int
    age: float
    cause: str
    pause: float = 0.0


class Seen(NamedTuple):
    """A request that holds permits on another machine, or has just given them back."""

    id: str
    progress: str
    """The last that its machine reported. Only `_models` reads this text."""
    gone: bool = False


class News(NamedTuple):
    sharing: Sharing
    requests: Sequence[Seen]
    learnt: Mapping[PoolKey, Learnt | None]
    """None if a person has reset the pool."""
    complete: bool
    """This replaces all earlier news from that server."""


class Learner(Protocol):
    def progress(self, work: Work) -> str | None:
        """What other machines should know of this work. None unless it is a model request."""

    def hear(self, news: News) -> None: ...
