"""What has been spent of a quota in the last minute, by requests that hold no permit any more."""

from heapq import heappop, heappush

MINUTE = 60.0


class Window:
    """It slides. One that starts afresh each minute lets twice the quota through at its edge."""

    def __init__(self) -> None:
        self.spends: list[tuple[float, int]] = []
        """A heap of when each spend is forgotten, and its weight."""
        self._spent = 0

    def spend(self, weight: int, until: float) -> None:
        if weight > 0:
            heappush(self.spends, (until, weight))
            self._spent += weight

    def spent(self, now: float) -> int:
        while self.spends and self.spends[0][0] <= now:
            self._spent -= heappop(self.spends)[1]
        return self._spent

    def next_change(self) -> float:
        """For a window in which something is spent."""
        return self.spends[0][0]
