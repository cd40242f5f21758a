"""One virtual environment with the sidecar in it, filled by the user's own uv or pip."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import time
import venv
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from ..._errors import PermitsError
from .source import Source

Argv = Sequence[str | Path]

# How pip and uv report a host that cannot be found, reached or trusted.
_NO_NETWORK = re.compile(
    r"connection broken by|ProxyError|SSLError|timed out|error sending request", re.IGNORECASE
)
_PIP_SOURCES = re.compile(r"^[^=]*\.(index-url|no-index|find-links|proxy)=", re.MULTILINE)
_PROBE = 120.0


class Environment:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.python = self._path("scripts") / ("python.exe" if os.name == "nt" else "python")

    def runs(self) -> bool:
        """False once the Python that it was made from has been removed or replaced."""
        probe = [str(self.python), "-I", "-c", "from opencode_permits import __version__"]
        try:
            return subprocess.run(probe, capture_output=True, timeout=_PROBE).returncode == 0
        except (OSError, subprocess.TimeoutExpired):
            return False

    def build(self, source: Source, log: Path, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        venv.create(self._folder, symlinks=os.name != "nt")
        # The installers are given it by a relative path, since uv splits this option at spaces.
        shutil.copyfile(source.lock, self._folder / source.lock.name)
        source.copy_into(self._path("purelib"))
        # This shows that the sidecar can start, and compiles it so that it will start sooner.
        trial = [str(self.python), "-I", "-c", "import opencode_permits._sidecar.lifecycle"]
        log.write_bytes(b"")
        faults = []
        for name, steps in self._installers(["-c", source.lock.name, *source.requirements()]):
            try:
                for step in (*steps, trial):
                    self._run(step, log, deadline)
                return
            except subprocess.TimeoutExpired:
                faults.append(f"{name} took more than {seconds / 60:g} minutes. Check the network")
                break
            except subprocess.CalledProcessError as error:
                faults.append(_explain(name, error.output))
        raise PermitsError(f"cannot build the sidecar: {faults[0]}. The log is {log}")

    def _installers(self, wanted: list[str]) -> list[tuple[str, list[Argv]]]:
        """The name and commands of each that this machine has, in the order to try them."""
        found: list[tuple[str, list[Argv]]] = []
        if uv := shutil.which("uv"):
            found.append(("uv", [[uv, "pip", "install", "-p", self.python, *wanted]]))
        install = ["install", "--no-user", "--no-input", "--disable-pip-version-check", *wanted]
        if find_spec("pip"):
            pip: list[Argv] = [[sys.executable, "-m", "pip", "--python", self.python, *install]]
            # uv is faster, but would go past the index that the user has given to pip.
            found.insert(0 if uv and self._pip_has_sources() else 1, ("pip", pip))
        elif find_spec("ensurepip"):
            pip = [[self.python, "-m", "ensurepip"], [self.python, "-m", "pip", *install]]
            found.append(("pip", pip))
        if not found:
            raise PermitsError(
                f"cannot build the sidecar: {sys.executable} has no pip. Install uv, or pip"
                " (python3-pip on Debian and Ubuntu)"
            )
        return found

    def _pip_has_sources(self) -> bool:
        ask = [sys.executable, "-E", "-m", "pip", "config", "list"]
        try:
            done = subprocess.run(ask, cwd=self._folder, capture_output=True, timeout=_PROBE)
        except subprocess.TimeoutExpired:
            return False
        return bool(_PIP_SOURCES.search(done.stdout.decode(errors="replace")))

    def _run(self, command: Argv, log: Path, deadline: float) -> None:
        # These two may be set for the user's project, whose libraries are not ours.
        variables = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONHOME")}
        with log.open("ab") as output:
            output.write(f"$ {' '.join(map(str, command))}\n".encode(errors="replace"))
            output.flush()
            began = output.tell()
            done = subprocess.run(
                command,
                # Away from any project, so that uv reads the user's settings and not a project's.
                cwd=self._folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=deadline - time.monotonic(),
            )
        if done.returncode:
            said = log.read_bytes()[began:].decode(errors="replace")
            raise subprocess.CalledProcessError(done.returncode, command, said)

    def _path(self, name: str) -> Path:
        bases = dict.fromkeys(("base", "platbase"), str(self._folder))
        return Path(sysconfig.get_path(name, "venv", bases))


def _explain(installer: str, said: str) -> str:
    if _NO_NETWORK.search(said):
        setting = "UV_DEFAULT_INDEX" if installer == "uv" else "PIP_INDEX_URL"
        return (
            f"{installer} cannot reach its package index. Connect to the network, or set {setting}"
            " to an index that it can reach"
        )
    lines = [line.strip() for line in said.splitlines() if line.strip()] or ["it gave no reason"]
    # pip ends with its error. uv begins with one, and goes on to its causes.
    errors = [n for n, line in enumerate(lines) if line.lower().startswith(("error:", "\xd7"))]
    reason = " ".join(lines[errors[-1] if errors else -1 :])[:300]
    return f"{installer} failed ({reason}). Check your {installer} settings"
