"""Fifteen `opencode run` processes launched at once."""

import time

import psutil

from tests.harness.hosts import V1, V2

from .lab import lab, share_of_memory


def turn_memory():
    for line in (V2, V1):
        for limit in (0, 3):
            yield f"{line.line}, limit {limit or 'none'}: {_fifteen(line, limit)}"


def _fifteen(line, limit):
    with lab() as it:
        wrapper = (it.sidecar.command, "run", "--limit", str(limit), "--") if limit else ()
        hosts = [it.host(None, line) for _ in range(15)]
        prompts = [it.model.script([line.shell(it.probe.command(str(n), 3))]) for n in range(15)]
        began, most = time.monotonic(), 0
        runs = [host.run(prompt, *wrapper) for host, prompt in zip(hosts, prompts, strict=True)]
        while any(run.poll() is None for run in runs):
            most = max(most, sum(map(share_of_memory, psutil.Process().children(recursive=True))))
            time.sleep(0.5)
        succeeded = sum(run.returncode == 0 for run in runs)
        took = time.monotonic() - began
        return (
            f"{succeeded} succeeded, {it.probe.peak()} at once, {most / 1e6:.0f} MB, {took:.0f} s"
        )
