"""A throw-away home for each measurement."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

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
