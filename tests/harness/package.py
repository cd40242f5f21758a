"""The npm package as users get it, and a package index on loopback for its builds.

`python -m tests.harness.package` fetches what they need into .cache/: the locked wheels, uv, and
with micromamba a Node that can strip types.
"""

import hashlib
import re
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from opencode_permits._install.package.source import Source

from .binaries import CACHE
from .loopback import serve

ROOT = Path(__file__).parents[2]
LOCK = ROOT / "requirements.lock"
WHEELS = CACHE / f"wheels-{hashlib.sha256(LOCK.read_bytes()).hexdigest()[:8]}"
UV = CACHE / "uv/bin/uv"
NODE = CACHE / "node/bin/node"
PIP = [sys.executable, "-m", "pip", "--quiet"]


def install():
    if not WHEELS.exists():
        draft = WHEELS.with_suffix(".draft")
        wanted = Source(ROOT).requirements()
        subprocess.run([*PIP, "wheel", "--wheel-dir", draft, "-c", LOCK, *wanted], check=True)
        draft.rename(WHEELS)
    if not UV.exists():
        subprocess.run([*PIP, "install", "--target", CACHE / "uv", "uv"], check=True)
    if not NODE.exists() and shutil.which("micromamba"):
        create = ["micromamba", "create", "-qy", "-p", CACHE / "node", "-c", "conda-forge"]
        subprocess.run([*create, "nodejs=22"], check=True)


def pack(folder):
    """The tarball of `npm pack`."""
    argv = ["npm", "pack", "--offline", "--silent", "--pack-destination", folder]
    return folder / subprocess.check_output(argv, cwd=ROOT, text=True).strip()


def publish(folder):
    """The URL of a repository with the checkout's files as they are now, committed or not."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        subprocess.run([*git, *words], check=True)
    return f"git+{folder.as_uri()}"


def path_with(folder, **programs):
    """A PATH with these programs and what git needs, and no other Python or uv."""
    folder.mkdir(exist_ok=True)
    needed = {name: shutil.which(name) for name in ("git", "sh", "basename", "sed", "uname")}
    for name, program in (needed | programs).items():
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(program)
    return str(folder)


class Index:
    """Serves wheels as PyPI does. While `open` is clear, a request waits."""

    def __init__(self, wheels=WHEELS):
        self.asked = []
        self.open = threading.Event()
        self.open.set()
        self.is_down = False
        index = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                index.asked.append(self.path)
                index.open.wait()
                if index.is_down:
                    return  # The connection closes with no answer.
                name = self.path.strip("/")
                if is_wheel := name.endswith(".whl"):
                    body = (wheels / name).read_bytes()
                else:
                    files = (file.name for file in wheels.glob("*.whl"))
                    links = (f'<a href="/{f}">{f}</a>' for f in files if _project(f) == name)
                    body = "".join(links).encode()
                with suppress(ConnectionError):
                    self.send_response(200)
                    self.send_header("Content-Type", "application/zip" if is_wheel else "text/html")
                    self.send_header("Content-Length", str(len(body)))
                    self.end_headers()
                    if self.command == "GET":
                        self.wfile.write(body)

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        self._server = serve(Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    @property
    def settings(self):
        """The environment that sends pip, uv and npm here and nowhere else."""
        return {
            "PIP_CONFIG_FILE": "/dev/null",
            "PIP_INDEX_URL": self.url,
            "PIP_RETRIES": "1",
            "UV_DEFAULT_INDEX": self.url,
            "UV_HTTP_RETRIES": "0",
            "UV_NO_CACHE": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            "npm_config_registry": self.url,
            "npm_config_audit": "false",
        }

    @property
    def builds(self):
        """How many times an installer has come for the sidecar's libraries."""
        return self.asked.count("/click/")

    def close(self):
        self.open.set()
        self._server.shutdown()
        self._server.server_close()


def _project(wheel):
    return re.sub(r"[_.]", "-", wheel.partition("-")[0].lower())


if __name__ == "__main__":
    install()
