"""What the scheduler tells its listeners. They may read the scheduler, and must not change it."""

from collections.abc import Callable
from typing import NamedTuple

from .._ledger import PoolKey
from .._outcome import Outcome
from .work import Stage, Work


class Queued(NamedTuple):
    """Told even if the stage is granted in the same moment."""

    stage: Stage


class Granted(NamedTuple):
    stage: Stage
    waited: float


class Counted(NamedTuple):
    """Its work was already running, so it was counted without a wait."""

    stage: Stage


class Dropped(NamedTuple):
    stage: Stage


class Changed(NamedTuple):
    """Its claims, its rank or its description may differ."""

    work: Work


class Ended(NamedTuple):
    work: Work
    outcome: Outcome
    held: list[PoolKey]


class LimitMoved(NamedTuple):
    pool: str


Event = Queued | Granted | Counted | Dropped | Changed | Ended | LimitMoved
ARRIVALS = Queued, Counted
Listener = Callable[[Event], None]
