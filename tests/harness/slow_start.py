"""Makes each start of a sidecar burn CPU until the test lets it go, whoever starts it."""

import psutil

HOOK = """import os, sys, time

def burn():
    with open({folder!r} + "/busy", "w") as file: print(os.getpid(), file=file)
    while not os.path.exists({folder!r} + "/go"):
        sum(range(200_000)); time.sleep(0.01)

def on_import(event, args):
    if event == "import" and args[0] == "structlog": burn()

if "serve" in sys.orig_argv:
    with open({folder!r} + "/pids", "a") as file: print(os.getpid(), file=file)
    sys.addaudithook(on_import) if {locked} else burn()
"""


class SlowStart:
    def __init__(self, sidecar, stage="before the lock"):
        self._folder = sidecar.folder / "slow-start"
        self._folder.mkdir()
        hook = HOOK.format(folder=str(self._folder), locked=stage == "with the lock")
        (self._folder / "sitecustomize.py").write_text(hook)
        sidecar.env["PYTHONPATH"] = str(self._folder)

    @property
    def pids(self):
        """Of every start so far."""
        return self._read("pids")

    @property
    def busy(self):
        """The process that last began to burn, if any has."""
        return next(map(psutil.Process, self._read("busy")), None)

    def let_go(self):
        (self._folder / "go").touch()

    def hold(self):
        (self._folder / "go").unlink()

    def _read(self, name):
        file = self._folder / name
        return [int(pid) for pid in file.read_text().split()] if file.exists() else []
