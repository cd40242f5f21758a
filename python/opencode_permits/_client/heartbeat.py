"""The timing of one connection's heartbeats, and of the sidecar's silence. It does no I/O."""

import time


class Heartbeat:
    def __init__(self) -> None:
        # Seconds since the sidecar last spoke. It grows by one period at each tick and is not
        # read from a clock, so that time in which this process was frozen is not counted.
        self.silence = 0.0
        self.awaits_answer = False
        self._ticked_at = time.monotonic()

    def due_in(self, period: float) -> float:
        return max(self._ticked_at + period - time.monotonic(), 0)

    def tick(self, period: float) -> bool:
        """Count one period. Returns whether to send a heartbeat: only one is out at a time."""
        self._ticked_at = time.monotonic()
        self.silence += period
        send, self.awaits_answer = not self.awaits_answer, True
        return send
