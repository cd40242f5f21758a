"""Of requests that share a prefix which the provider has not cached, lets one go first."""

from contextlib import suppress

from .._errors import RpcError
from .._ledger import Claim
from .._pools import WarmUp
from .._recent import Recent
from .._scheduler import Scheduler, Work

# After this, missing the cache costs less than waiting on.
LONGEST_WAIT = 15.0
# Providers keep a prefix for at least five minutes after its last use.
STAYS_WARM = 240.0


class WarmUps:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._clock = scheduler.clock
        self._last_used: Recent[str, float] = Recent()

    async def wait(self, work: Work, prefix: str) -> None:
        """The request that goes first keeps this stage until its response begins."""
        if self._is_warm(prefix):
            return
        stage = self._scheduler.ask(work, lambda: (Claim(WarmUp(prefix), 1),))
        give_up = self._clock.call_later(LONGEST_WAIT, lambda: self._scheduler.drop(stage))
        with suppress(RpcError):  # if the work itself has ended, its next stage says so
            await self._scheduler.wait(work, stage, timed=False)
        self._clock.cancel(give_up)
        if self._is_warm(prefix):
            self._scheduler.drop(stage)

    def responding(self, work: Work, prefix: str) -> None:
        """The provider has read the prompt, so it can serve the same prefix from its cache."""
        self._last_used[prefix] = self._clock.now()
        for stage in list(work.stages):
            if any(isinstance(claim.pool, WarmUp) for claim in stage.wanted):
                self._scheduler.drop(stage)

    def _is_warm(self, prefix: str) -> bool:
        since = self._last_used.get(prefix)
        return since is not None and self._clock.now() - since < STAYS_WARM
