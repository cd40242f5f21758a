"""A throw-away home for each measurement, and a gauge of what runs in it."""

import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil

from tests.harness.hosts import V2, Server
from tests.harness.model import ScriptedModel
from tests.harness.probe import Probe
from tests.harness.sidecar import Sidecar


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self.sidecar = Sidecar(folder)
        self.model = ScriptedModel()
        self.probe = Probe(folder / "probe")

    def host(self, options, line=V2, server=None, **config):
        server = server or Server(line, self.sidecar)
        return line(server, self.sidecar, self.model.url, options, **config)


@contextmanager
def lab():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        made = Lab(Path(folder).resolve())
        try:
            yield made
        finally:
            made.sidecar.close()
            made.model.close()


def guard_counts(it):
    """From the log of the lab's sidecars."""
    events = [line["event"] for line in it.sidecar.log()]
    return "{} pauses, {} stops".format(*map(events.count, ("guard: pause", "guard: stop")))


def share_of_memory(process):
    with suppress(psutil.Error):
        return process.memory_full_info().pss
    return 0


@contextmanager
def peak_memory(hosts):
    """Of the commands that these hosts start meanwhile. It ends with `peak` and `seconds`."""
    servers, over = {host.server.process for host in hosts}, threading.Event()
    result, began = SimpleNamespace(peak=0), time.monotonic()

    def children():
        return {child for server in servers for child in server.children(recursive=True)}

    def watch(before):
        while not over.wait(0.2):
            result.peak = max(result.peak, sum(map(share_of_memory, children() - before)))

    thread = threading.Thread(target=watch, args=[children()])
    thread.start()
    try:
        yield result
    finally:
        result.seconds = time.monotonic() - began
        over.set()
        thread.join()
