"""A state folder with its sidecar, reached only as any outside program would reach it."""

import json
import os
import subprocess
import sysconfig
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from .wait import until

COMMAND = Path(sysconfig.get_path("scripts"), "opencode-permits")
EMPTY = {"pools": [], "leases": [], "waiting": []}


def patience(seconds):
    """The environment in which a link calls it an outage after this long without a sidecar."""
    return {"_OPENCODE_PERMITS_PATIENCE_MS": str(seconds * 1000)}


def recovery_pause(seconds):
    """The environment in which a new sidecar waits this long for the last one's holders."""
    return {"_OPENCODE_PERMITS_RECOVERY_MS": str(seconds * 1000)}


class Client:
    def __init__(self, endpoint, **options):
        headers = {"Authorization": f"Bearer {endpoint['token']}"}
        defaults = {"proxy": None, "max_size": None, "ping_interval": None, "close_timeout": 0.2}
        opening = connect(endpoint["url"], additional_headers=headers, **defaults | options)
        self.socket = opening.__enter__()
        self.answers = {}
        self.notifications = []
        self._ids = count(1)

    def send(self, method, **params):
        id = next(self._ids)
        self.socket.send(
            json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        )
        return id

    def answer(self, id, timeout=30):
        while id not in self.answers:
            message = json.loads(self.socket.recv(timeout))
            if "method" in message:
                self.notifications.append(message)
            else:
                self.answers[message["id"]] = message
        return self.answers.pop(id)

    def call(self, method, **params):
        answer = self.answer(self.send(method, **params))
        assert "error" not in answer, answer
        return answer["result"]

    def ask(self, id, pool="p", limit=1, weight=1, **more):
        """Sends an acquire, and returns once the sidecar has taken it in."""
        pools = [{"name": pool, "limit": limit, "weight": weight}]
        asked = self.send("lease.acquire", id=id, pools=pools, **more)
        self.call("lease.renew", ids=[])
        return asked

    def hold(self, id, pool="p", limit=1, **more):
        return self.answer(self.ask(id, pool, limit, **more))["result"]

    def close(self):
        self.socket.close()


class Sidecar:
    def __init__(self, folder, command=COMMAND):
        self.folder = folder
        self.home = folder / "home/.local/state/opencode-permits"
        self.command = command
        self.home.parent.mkdir(parents=True, exist_ok=True)
        # As a user has it: none of our variables is set, and our command is not on PATH.
        self.env = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "HOME": str(folder / "home"),
            "LANG": "C.UTF-8",
        }
        self._clients = []

    def cli(self, *args, env=(), check=True, cwd=None, **options):
        done = subprocess.run(
            [self.command, *map(str, args)],
            env=self.env | dict(env),
            cwd=cwd or self.folder,
            capture_output=True,
            text=True,
            timeout=120,
            **options,
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def spawn(self, *args, env=(), cwd=None, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        argv, env = [self.command, *map(str, args)], self.env | dict(env)
        return subprocess.Popen(argv, env=env, cwd=cwd or self.folder, text=True, **pipes | options)

    def start(self, *flags):
        before = self.endpoint
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        process = self.spawn("serve", *flags, **quiet)
        until(lambda: self.endpoint not in (None, before))
        return process

    @property
    def endpoint(self):
        with suppress(OSError, ValueError):
            return json.loads((self.home / "sidecar.json").read_text())

    @property
    def process(self):
        return psutil.Process(self.endpoint["pid"])

    def connect(self, **options):
        self._clients.append(Client(self.endpoint, **options))
        return self._clients[-1]

    def listing(self):
        """None while there is no sidecar."""
        with suppress(OSError, TypeError, WebSocketException):
            client = Client(self.endpoint)
            try:
                return client.call("lease.list")
            finally:
                client.close()

    def await_counts(self, leases=None, waiting=None, timeout=60):
        def matches():
            found = self.listing()
            wanted = {"leases": leases, "waiting": waiting}.items()
            return found and all(n in (None, len(found[kind])) for kind, n in wanted) and found

        return until(matches, timeout, what=self.listing)

    def await_empty(self):
        """Shows that every holder released: the wait is under a TTL, and nothing is reclaimed."""
        self.await_counts(0, 0, timeout=10)
        assert self.connect().call("lease.stats")["reclaims"] == []

    def log(self):
        return [json.loads(line) for line in (self.home / "sidecar.log").read_text().splitlines()]

    def close(self, spare=()):
        """Ends each process that has this state folder, since a sidecar outlives its parent."""
        for client in self._clients:
            client.close()
        while ours := [p for p in psutil.process_iter() if self._started(p) and p.pid not in spare]:
            for process in ours:
                with suppress(psutil.Error):
                    process.kill()

    def _started(self, process):
        with suppress(psutil.Error):
            env = process.environ()
            home = env.get("OPENCODE_PERMITS_HOME") or env.get("HOME", "")
            return process.pid != os.getpid() and Path(home).is_relative_to(self.folder)
