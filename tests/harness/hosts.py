"""Drives a real opencode server, v1 or v2, through its HTTP API."""

import base64
import json
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

import psutil

from opencode_permits._config.document import Document

from .binaries import opencode
from .options import written
from .wait import until

MCP_SERVER = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]
MCP_WITNESS = str(Path(__file__).with_name("mcp_witness"))
_OPENER = build_opener(ProxyHandler({}))


@cache
def plugin_path(command):
    return subprocess.check_output([command, "plugin-path"], text=True).strip()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def provider(url, npm="@ai-sdk/openai-compatible", context=200_000, output=512, **options):
    models = {name: {"limit": {"context": context, "output": output}} for name in ("m", "other")}
    return {"npm": npm, "options": {"baseURL": url, "apiKey": "x", **options}, "models": models}


def plugin(tmp_path, line, source):
    """Config that lists another plugin after ours. `source` is the body of its export."""
    folder = tmp_path / "other"
    folder.mkdir()
    (folder / "package.json").write_text('{"type": "module", "exports": "./index.js"}')
    (folder / "index.js").write_text(f"export default {{ id: 'other', {source} }}")
    key, entry = line.entry(str(folder), {})
    return {key: [entry]}


def give_options(config, line, options):
    """Adds options to the bare entry that `setup` wrote, and keeps the rest of the file."""
    [listing] = Document.read(config).listings()
    entry = json.dumps(line.entry(listing.package, options)[1])
    bare = listing.document.written(listing.keys)
    config.write_bytes(config.read_bytes().replace(bare.encode(), entry.encode()))


class Server:
    """An opencode's home and environment and, once started, its `opencode serve`."""

    def __init__(self, line, sidecar, env=()):
        self.line = line
        self.folder = Path(tempfile.mkdtemp(prefix=f"{line.line}-", dir=sidecar.folder))
        self.log = self.folder / "log"
        self.process = None
        self.env = {
            **sidecar.env,
            "HOME": str(self.folder),
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_EXPERIMENTAL_BACKGROUND_SUBAGENTS": "true",
            "OPENCODE_PASSWORD": "pw",
            **dict(env),
        }
        # Each server has configs of its own, and all have one state folder.
        (self.folder / ".local").mkdir()
        (self.folder / ".local/state").symlink_to(sidecar.home.parent)
        # Without these, v1 stalls on an npm install.
        (self.folder / ".config/opencode/node_modules").mkdir(parents=True)
        lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
        (self.folder / ".config/opencode/package-lock.json").write_text(json.dumps(lock))

    def start(self):
        if self.process:
            return
        self.port = free_port()
        argv = [opencode(self.line.line), "serve", "--port", str(self.port), "--print-logs"]
        with self.log.open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = psutil.Popen(argv, cwd=self.folder, env=self.env, **streams)
        until(lambda: "listening" in self.log.read_text(), 90, what=self.log.read_text)

    def load(self, folder):
        """Returns once the plugins of the project in `folder` have loaded, or failed to."""
        path = "/agent" if self.line.line == "v1" else "/api/integration"
        headers = {
            "Authorization": "Basic " + base64.b64encode(b"opencode:pw").decode(),
            "X-Opencode-Directory": quote(str(folder)),
        }
        request = Request(f"http://127.0.0.1:{self.port}{path}", headers=headers)
        _OPENER.open(request, timeout=100).close()

    def close(self):
        with suppress(psutil.Error):
            if self.process:
                self.process.kill()
                self.process.wait()
        self.process = None


class Host:
    """One project on a server. `options=None` leaves the plugin out. See also options.py."""

    def __init__(self, server, sidecar, url, options, /, **config):
        self.server = server
        self.project = Path(tempfile.mkdtemp(prefix="my projé ", dir=server.folder))
        self.config = {
            "model": "fake/m",
            "provider": {"fake": provider(url)},
            "snapshot": False,
            **config,
            "permission": {"external_directory": "allow", **config.get("permission", {})},
        }
        self._plugin = plugin_path(sidecar.command)
        self._turns = ThreadPoolExecutor(32)
        subprocess.run(["git", "init", "-q", self.project], check=True)
        self.configure(options)

    def configure(self, options):
        config = dict(self.config)
        if options is not None:
            key, entry = self.entry(self._plugin, options)
            config[key] = [entry, *config.get(key, [])]
        (self.project / "opencode.json").write_text(json.dumps(config))

    def start(self):
        self.server.start()
        if "mcp" in self.config:
            until(self.has_mcp_tools)
        return self

    def has_mcp_tools(self):
        return '"connected"' in json.dumps(self.http("GET", self.mcp_path))

    def http(self, method, path, body=None):
        headers = {
            "Content-Type": "application/json",
            "Authorization": "Basic " + base64.b64encode(b"opencode:pw").decode(),
            "X-Opencode-Directory": quote(str(self.project)),
        }
        data = None if body is None else json.dumps(body).encode()
        request = Request(
            f"http://127.0.0.1:{self.server.port}{path}", data, headers, method=method
        )
        try:
            with _OPENER.open(request, timeout=600) as reply:
                return json.loads(reply.read() or "null")
        except HTTPError as error:
            raise OSError(f"{method} {path}: {error.code} {error.read().decode()}") from None

    def run(self, prompt, *before):
        """Starts `opencode run`, as an argument of the command `before` if there is one."""
        argv = [*before, opencode(self.line), "run", *self.run_flags, prompt]
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        env = self.server.env | {"PWD": str(self.project)}
        return psutil.Popen(argv, cwd=self.project, env=env, text=True, **streams)

    def begin(self, prompt, session=None):
        """Starts a turn. The future has the session's id as `.session`."""
        session = session or self.new_session()
        turn = self._turns.submit(self._turn, session, prompt)
        turn.session = session
        return turn

    def turn(self, prompt, session=None):
        """Takes a turn, and returns the session's id."""
        turn = self.begin(prompt, session)
        turn.result(60)
        return turn.session

    def await_prompt(self, session):
        return until(lambda: self.permissions(session))[0]["id"]


class V2(Host):
    line = "v2"
    mcp_path = "/api/mcp"
    run_flags = ("--standalone", "--auto")
    shell_tool = "shell"

    @staticmethod
    def entry(path, options):
        options = written(options)
        return ("plugins", {"package": path, "options": options}) if options else ("plugin", path)

    @staticmethod
    def mcp(code_mode):
        server = {"type": "local", "command": MCP_SERVER, "codemode": code_mode}
        return {"mcp": {"servers": {"lab": server}}, "plugins": [MCP_WITNESS]}

    def has_mcp_tools(self):
        # v2 registers a server's tools 100 ms after it reports "connected", and a turn that begins
        # in between goes without them. Only a plugin can see the registry.
        return super().has_mcp_tools() and (self.project / "mcp-ready").exists()

    @staticmethod
    def shell(command, **more):
        return "shell", {"command": command, **more}

    @staticmethod
    def read(path):
        return "read", {"path": str(path)}

    @staticmethod
    def write(path):
        return "write", {"path": str(path), "content": "written"}

    @staticmethod
    def subagent(prompt, agent="general", resume=None, **more):
        more |= {"sessionID": resume} if resume else {}
        return "subagent", {"agent": agent, "description": "child", "prompt": prompt, **more}

    def new_session(self, title="test"):
        body = {"location": {"directory": str(self.project)}} | ({"title": title} if title else {})
        return self.http("POST", "/api/session", body)["data"]["id"]

    def _turn(self, session, prompt):
        self.http("POST", f"/api/session/{session}/prompt", {"text": prompt})
        self.http("POST", f"/api/experimental/session/{session}/wait")

    def slash_command(self, name):
        path = f"/api/session/{self.new_session()}/command"
        return self._turns.submit(self.http, "POST", path, {"name": name, "text": ""})

    def compact(self, session):
        return self._turns.submit(self.http, "POST", f"/api/session/{session}/compact", {})

    def generate(self, session, prompt):
        path = f"/api/session/{session}/generate"
        return self._turns.submit(self.http, "POST", path, {"prompt": prompt})

    def quieten(self):
        for session in self.http("GET", "/api/session/active")["data"]:
            self.interrupt(session)

    def interrupt(self, session):
        self.http("POST", f"/api/session/{session}/interrupt")

    def delete(self, session):
        self.http("DELETE", f"/api/session/{session}")

    def permissions(self, session):
        return self.http("GET", f"/api/session/{session}/permission")["data"]

    def reply(self, session, request, decision, **more):
        path = f"/api/session/{session}/permission/{request}/reply"
        self.http("POST", path, {"decision": decision, **more})

    def transcript(self, session):
        return json.dumps(self.http("GET", f"/api/session/{session}/message"), ensure_ascii=False)


class V1(Host):
    line = "v1"
    mcp_path = "/mcp"
    run_flags = ()
    shell_tool = "bash"

    @staticmethod
    def entry(path, options):
        options = written(options)
        return "plugin", [path, options] if options else path

    @staticmethod
    def mcp(code_mode):
        env = {"OPENCODE_EXPERIMENTAL_CODE_MODE": "true"} if code_mode else None
        return {"mcp": {"lab": {"type": "local", "command": MCP_SERVER}}, "env": env}

    @staticmethod
    def shell(command):
        return "bash", {"command": command, "description": "work"}

    @staticmethod
    def read(path):
        return "read", {"filePath": str(path)}

    @staticmethod
    def write(path):
        return "write", {"filePath": str(path), "content": "written"}

    @staticmethod
    def subagent(prompt, agent="general", resume=None, **more):
        more |= {"task_id": resume} if resume else {}
        return "task", {"subagent_type": agent, "description": "child", "prompt": prompt, **more}

    def new_session(self, title="test"):
        return self.http("POST", "/session", {"title": title} if title else {})["id"]

    def _turn(self, session, prompt):
        self.http(
            "POST", f"/session/{session}/message", {"parts": [{"type": "text", "text": prompt}]}
        )

    def slash_command(self, name):
        path = f"/session/{self.new_session()}/command"
        return self._turns.submit(self.http, "POST", path, {"command": name, "arguments": ""})

    def compact(self, session):
        body = {"providerID": "fake", "modelID": "m"}
        return self._turns.submit(self.http, "POST", f"/session/{session}/summarize", body)

    def quieten(self):
        self.http("POST", "/instance/dispose")

    def interrupt(self, session):
        self.http("POST", f"/session/{session}/abort")

    def delete(self, session):
        self.http("DELETE", f"/session/{session}")

    def permissions(self, session):
        return [asked for asked in self.http("GET", "/permission") if asked["sessionID"] == session]

    def reply(self, session, request, decision, **more):
        self.http("POST", f"/permission/{request}/reply", {"reply": decision, **more})

    def transcript(self, session):
        return json.dumps(self.http("GET", f"/session/{session}/message"), ensure_ascii=False)
