"""Makes a scripted model behave as a hosted plan, which counts requests for itself."""

import itertools
import threading
import time

from .refusals import TOO_MANY


class Plan:
    """Refuses what is over a hidden `cap`, or over `per_minute` in a sliding window."""

    def __init__(self, model, cap=None, shape=TOO_MANY["kimi"], seconds=0.3, per_minute=None):
        self.cap, self.shape, self.seconds, self.per_minute = cap, shape, seconds, per_minute
        self.served, self.refused, self.levels = [], [], []
        self._active = 0
        self._lock = threading.Lock()
        self._model = model
        model.serve = self._serve

    def judge_together(self, count, *parents):
        """Holds the subagents' first requests until all have come, which a busy host spreads out.

        One that came late would count as a later refusal, though it was sent before the first.
        """
        burst, arrivals = threading.Barrier(count, timeout=60), itertools.count()

        def serve(exchange):
            is_child = not any(exchange in self._model.of(parent) for parent in parents)
            if is_child and next(arrivals) < count:
                burst.wait()
            return self._serve(exchange)

        self._model.serve = serve

    def refused_after_the_opening_burst(self):
        """The burst ends with the first answer to a request that was served beside a refusal."""
        if not self.refused:
            return 0
        over = min(e.ended for e in list(self.served) if e.ended > self.refused[0].began)
        return sum(exchange.began > over for exchange in self.refused)

    def _serve(self, exchange):
        with self._lock:
            recent = sum(other.began > exchange.began - 60 for other in self.served)
            if self._active >= (self.cap or 10**9) or recent >= (self.per_minute or 10**9):
                self.refused.append(exchange)
                return self.shape.send(exchange)
            self._active += 1
            self.served.append(exchange)
            self.levels.append((time.time(), self._active))
        try:
            time.sleep(self.seconds / 2)
            exchange.delta({"role": "assistant", "content": ""})
            time.sleep(self.seconds / 2)
        finally:
            with self._lock:
                self._active -= 1
        return self._model.follow_script(exchange)


def subagents(host, model, count=12, requests=3):
    """The prompt of a turn that starts them all at once, and a function to count the finished."""
    read = [host.read(host.project / "opencode.json")]
    children = [model.script(*[read] * (requests - 1), "finished well") for _ in range(count)]
    prompt = model.script([host.subagent(child) for child in children])
    return prompt, lambda: sum("finished well" in result for result in model.results(prompt))
