"""Many `run`s in line for one pool, each in a process session of its own, as under cron."""

import subprocess

_AT_ONCE = 20


class Crowd:
    """`limit` holders that run until `finish`, and `size` waiters behind them."""

    def __init__(self, sidecar, probe, size, limit):
        self._sidecar, self._probe, self._limit = sidecar, probe, limit
        self._runs = [self._run(f"holder-{n}", held=True) for n in range(limit)]
        probe.await_count(limit)
        for n in range(1, size + 1):
            self._runs.append(self._run(f"waiter-{n}"))
            if n % _AT_ONCE == 0 or n == size:
                waiting = sidecar.await_counts(limit, n)["waiting"]
        self._line = [waiter["label"].split()[-1] for waiter in waiting]

    def finish(self):
        """Lets the holders go, and returns everyone's status."""
        self._probe.let_go()
        return [run.wait(240) for run in self._runs]

    def kept_order(self):
        """Whether each started only when enough of those ahead of it had ended to make room."""
        starts, ends = self._probe.times("start"), self._probe.times("end")
        return all(
            sum(ends[ahead] > starts[name] for ahead in self._line[:place]) < self._limit
            for place, name in enumerate(self._line)
        )

    def _run(self, name, held=False):
        # `run` takes its label from the first two words of its command.
        script = self._sidecar.folder / name
        script.write_text(f"exec {self._probe.command(name, 0, held)}")
        argv = "run", "--pool", "p", "--limit", self._limit, "sh", name
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        return self._sidecar.spawn(*argv, start_new_session=True, **quiet)
