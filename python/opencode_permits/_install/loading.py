"""Starts an opencode in the working folder, to learn whether it really loads the plugin.

The plugin says so itself, through plugin-js/witness.ts. What opencode says is used only for
the cause of a failure.
"""

import base64
import json
import os
import re
import secrets
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

import psutil

from .._config.packages import NAME, is_ours
from .._config.paths import Host, working_folder
from .._text import printable

WITNESS_VARIABLE = "_OPENCODE_PERMITS_WITNESS"
# The first start may have packages to install.
_PATIENCE_SECONDS = 90
_POLL_SECONDS = 0.05
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class Unanswered(Exception):
    """opencode said neither yes nor no."""


class Refused(Exception):
    """opencode stopped with an error."""


class Witness(NamedTuple):
    version: str
    folder: str
    options: object


class Load(NamedTuple):
    witness: Witness | None
    complaints: list[str]


def load_in(host: Host) -> Load:
    with tempfile.TemporaryDirectory(prefix=f"{NAME}-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        complaints = _ask_v1(folder) if host == "v1" else _ask_v2(folder)
        with suppress(OSError, ValueError, KeyError):
            said = json.loads((folder / "witness").read_bytes())
            witness = Witness(said["version"], said["folder"], said["options"])
            return Load(witness, complaints)
        return Load(None, complaints)


def _ask_v1(folder: Path) -> list[str]:
    """Printing the config is the least that makes v1 load its plugins."""
    with _opencode(folder, ["debug", "config", "--print-logs", "--log-level", "WARN"]) as process:
        try:
            process.communicate(timeout=_PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            raise Unanswered(f"opencode had not started after {_PATIENCE_SECONDS} s") from None
    if process.returncode:
        raise Refused(_last_words(folder, process.returncode))
    if not (folder / "out").read_bytes().lstrip().startswith(b"{"):
        raise Unanswered("`opencode debug config` printed no config")
    return [printable(line, 300) for line in _log(folder) if "plugin" in line.lower()][:3]


def _ask_v2(folder: Path) -> list[str]:
    """`opencode plugin list` answers before any plugin has loaded, so we ask a server of our own.

    The shared service would not do either: it has another environment.
    """
    password, deadline = secrets.token_urlsafe(), time.monotonic() + _PATIENCE_SECONDS
    arguments = ["serve", "--stdio", "--hostname", "127.0.0.1", "--port", "0"]
    with _opencode(folder, arguments, OPENCODE_PASSWORD=password) as process:
        try:
            while b"\n" not in (said := (folder / "out").read_bytes()):
                if (status := process.poll()) is not None and not (folder / "out").stat().st_size:
                    raise Refused(_last_words(folder, status))
                _pause(deadline)
            url = json.loads(said.splitlines()[0])["url"].rstrip("/")
            # This is answered only when every plugin has been installed and set up, or has failed.
            _get(f"{url}/api/integration", password, deadline)
            while not (plugins := _get(f"{url}/api/plugin", password, deadline)["data"]):
                _pause(deadline)
            ours = [plugin for plugin in plugins if _is_about_us(plugin)]
            states = [plugin["state"] for plugin in ours]
            return [printable(state["error"], 300) for state in states if "error" in state]
        except TimeoutError:
            raise Unanswered(f"opencode had not started after {_PATIENCE_SECONDS} s") from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise Unanswered(f"opencode's server did not list its plugins ({error})") from None


def _is_about_us(plugin: dict[str, Any]) -> bool:
    """A plugin that failed to load has no id, so its source is looked at too."""
    target = plugin["source"].get("path") or plugin["source"].get("target") or ""
    return plugin.get("id") == NAME or is_ours(target, working_folder())


@contextmanager
def _opencode(folder: Path, arguments: list[str], **env: str) -> Iterator[subprocess.Popen[bytes]]:
    """It writes to files. With pipes we would also wait for whatever process inherited them."""
    env = {**os.environ, **env, WITNESS_VARIABLE: str(folder / "witness")}
    with (folder / "out").open("wb") as out, (folder / "log").open("wb") as log:
        try:
            command = [shutil.which("opencode") or "opencode", *arguments]
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=out, stderr=log, env=env
            )
        except OSError as error:
            raise Unanswered(f"opencode could not be run ({error.strerror})") from None
    try:
        yield process
    finally:
        _end(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(subprocess.TimeoutExpired):
        process.communicate(timeout=5)  # This closes its input, at which v2's server exits.
        return
    with suppress(psutil.Error):
        # npm's command is a script that starts the real one. A sidecar that it started stays.
        for child in psutil.Process(process.pid).children(recursive=True):
            if child.name().lstrip(".").removesuffix(".exe") == "opencode":
                child.kill()
    process.kill()
    process.wait()


def _get(url: str, password: str, deadline: float) -> Any:
    headers = {
        "Authorization": "Basic " + base64.b64encode(f"opencode:{password}".encode()).decode(),
        "X-Opencode-Directory": quote(str(working_folder())),
    }
    timeout = max(deadline - time.monotonic(), _POLL_SECONDS)
    with build_opener(ProxyHandler({})).open(Request(url, headers=headers), None, timeout) as reply:
        return json.load(reply)


def _pause(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise TimeoutError
    time.sleep(_POLL_SECONDS)


def _log(folder: Path) -> list[str]:
    text = _COLOUR.sub("", (folder / "log").read_text("utf-8", "replace"))
    return [line.strip() for line in text.splitlines() if line.strip()]


def _last_words(folder: Path, status: int) -> str:
    lines = _log(folder)
    # What follows the first lines can be the whole config, with its secrets filled in.
    start = next((n for n, line in enumerate(lines) if line.startswith("Error")), len(lines) - 1)
    words = [line for line in lines[start : start + 2] if not line.startswith("---")]
    return printable(" ".join(words), 300) or f"it exited with status {status}"
