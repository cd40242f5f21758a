"""What becomes of waiters while their server cannot be asked. Holders simply run on."""

from collections.abc import Callable, Mapping

import structlog

from .._errors import Code
from .._outcome import Outcome
from .._pools import sharing_of
from .._scheduler import Alarm, Scheduler, Stage
from .._timing import patience
from .server.trouble import SharedError

log = structlog.get_logger()


class Outage:
    def __init__(
        self, scheduler: Scheduler, stages: Mapping[int, Stage], warn: Callable[[str], None]
    ) -> None:
        self.trouble: SharedError | None = None
        """Why the last attempt failed, until one succeeds."""
        self._scheduler = scheduler
        self._clock = scheduler.clock
        self._stages = stages
        self._warn = warn
        self._gives_up_at = 0.0
        self._next_look: Alarm | None = None
        self._warned: set[object] = set()

    def failed(self, trouble: SharedError) -> None:
        if self.trouble is None:
            self._gives_up_at = self._clock.now() + patience()
            log.warning("lost the shared server", cause=trouble.cause)
        if not trouble.may_pass:
            self._gives_up_at = self._clock.now()
            self._cancel()
        self.trouble = trouble
        self.look_soon()

    def end(self) -> None:
        self.trouble = None
        self._warned.clear()
        self._cancel()

    def look_soon(self) -> None:
        """Arranges to give up on the waiters. Call it for each waiter that comes in an outage."""
        if self.trouble and self._next_look is None:
            self._next_look = self._clock.call_at(self._gives_up_at, self._give_up)

    def lets_pass(self, stage: Stage) -> bool:
        """Whether its work may start without the server. If so, its owner has been warned."""
        given_up = self.trouble is not None and self._clock.now() >= self._gives_up_at
        if passes := given_up and sharing_of(stage.shared).allow:
            stage.warning = f"shared limits are not kept for now: {self.trouble}"
            self._tell(stage, stage.warning)
        return passes

    def _cancel(self) -> None:
        self._clock.cancel(self._next_look)
        self._next_look = None

    def _give_up(self) -> None:
        self._next_look = None
        for stage in [stage for stage in self._stages.values() if stage.withheld]:
            if stage.outcome or not stage.withheld:  # dropping an earlier one can end this one
                continue
            if self.lets_pass(stage):
                self._scheduler.clear([stage])
            else:
                self._tell(stage, message := f"shared pools are unavailable: {self.trouble}")
                self._scheduler.drop(stage, Outcome(Code.WEDGED, message))

    def _tell(self, stage: Stage, message: str) -> None:
        """An opencode shows a warning itself, once. For other clients the sidecar notes it."""
        if warn := getattr(stage.work.owner, "warn", None):
            warn(message)
        elif message not in self._warned:
            self._warned.add(message)
            self._warn(message)
