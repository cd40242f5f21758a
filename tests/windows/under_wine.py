"""Windows Python and Windows opencode, under Wine. `scripts/test-windows` runs this.

The test, the scripted model and the package index stay on Linux, and share loopback and files with
the Windows side.

opencode's own install of a package fails under Wine, so the tarball is unpacked where it would be
put. Wine opens no console window, so it shows only which kind of console a process has. The `py`
launcher, the Store's Python, concurrent builds, file permissions and long paths are not tested.
"""

import json
import shutil
import subprocess
import zipfile

import psutil
import pytest

from tests.harness import package, wine
from tests.harness.hosts import V1, V2, Server, provider
from tests.harness.probe import HOG, WORK
from tests.harness.wait import until
from tests.harness.wine import PYTHON, windows_path

VENV = r"C:\installed"
COMMAND = rf"{VENV}\Scripts\opencode-permits.exe"
# v2 cannot use a pipe that comes from Linux, so a Windows program gives it some.
WITH_PIPES = """import subprocess, sys
done = subprocess.run(sys.argv[1:], input=b"", capture_output=True)
sys.stdout.buffer.write(done.stdout + done.stderr)
sys.exit(done.returncode)"""
both_hosts = pytest.mark.parametrize("line", [V2, V1], ids=["v2", "v1"])


@pytest.fixture(scope="session")
def prefix():
    wine.make_prefix()
    wine.boot()
    yield
    wine.shut_down()


@pytest.fixture(scope="session")
def wheel(prefix, tmp_path_factory):
    """Installs the checkout as pipx would, and gives the plugin's folder."""
    folder = tmp_path_factory.mktemp("wheel")
    build = ["wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, package.ROOT]
    subprocess.run([*package.PIP, *build], check=True)
    if not (wine.DRIVE / "installed").exists():
        wine.run(PYTHON, "-m", "venv", VENV)
    pip = [rf"{VENV}\Scripts\python.exe", "-m", "pip", "install", "--no-index"]
    pip += ["--find-links", windows_path(wine.WHEELS), windows_path(next(folder.iterdir()))]
    wine.run(*pip, "--force-reinstall", "--no-deps")
    wine.run(*pip)
    return wine.run(COMMAND, "plugin-path").strip()


class Windows:
    """One user's folders and variables."""

    def __init__(self, sidecar, model, probe):
        self.sidecar, self.model, self.probe = sidecar, model, probe
        self.env = {
            "OPENCODE_PERMITS_HOME": windows_path(sidecar.home),
            "XDG_CACHE_HOME": windows_path(sidecar.folder / "cache"),
        }

    def start(self, *argv, env=()):
        return wine.start(*argv, env=self.env | dict(env), cwd=self.sidecar.folder)

    def run(self, *argv, env=()):
        return wine.run(*argv, env=self.env | dict(env), cwd=self.sidecar.folder)

    def opencode(self, line, entry, options, commands, first=None):
        """Starts `opencode run`, with a model that asks for the commands at once, after `first`."""
        home = Server(line, self.sidecar).folder
        project = home / "my projé"
        project.mkdir()
        key, listed = line.entry(entry, options)
        config = {"model": "fake/m", "provider": {"fake": provider(self.model.url)}, key: [listed]}
        config |= {"permission": {"external_directory": "allow"}, "snapshot": False}
        (project / "opencode.json").write_text(json.dumps(config))
        env = self.env | {
            "XDG_CONFIG_HOME": windows_path(home / ".config"),
            "XDG_DATA_HOME": windows_path(home / "data"),
            "XDG_STATE_HOME": windows_path(home / "state"),
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "SHELL": r"C:\windows\system32\cmd.exe",  # Wine's PowerShell is a stub.
        }
        steps = [[first], commands] if first else [commands]
        prompt = self.model.script(*([line.shell(command) for command in step] for step in steps))
        program = wine.FOLDER / line.line / "opencode.exe"
        argv = [PYTHON, "-c", WITH_PIPES, windows_path(program), "run", *line.run_flags, prompt]
        return wine.start(*argv, env=env, cwd=project)

    def held(self, name):
        return f"{PYTHON} -IS {windows_path(WORK)} {windows_path(self.probe.folder)} {name} 0 held"

    def hog(self, name, arguments="150 0 held"):
        file = windows_path(self.probe.folder / name)
        return f"{PYTHON} -S {windows_path(HOG)} {file} {arguments}"

    def sees(self, host, running, waiting, timeout=60):
        """The commands that ran at once, when all had been let go and opencode had exited."""

        def began():
            return len(self.probe.started) >= running or host.poll() is not None

        until(began, timeout, what=self.sidecar.listing)
        assert host.poll() is None, wine.output_of(host)
        self.sidecar.await_counts(waiting=waiting, timeout=20)
        self.probe.let_go()
        assert host.wait(90) == 0
        assert len(self.probe.ended) == running + waiting
        self.sidecar.await_empty()
        return self.probe.peak()

    def consoles(self):
        """The arguments of the console of each of our programs. Wine runs a conhost for each."""
        return [" ".join(p.cmdline()) for p in self.processes() if p.name() == "conhost.exe"]

    def processes(self):
        found = psutil.process_iter(["environ"])
        ours = self.env["OPENCODE_PERMITS_HOME"]
        return [p for p in found if (p.info["environ"] or {}).get("OPENCODE_PERMITS_HOME") == ours]


@pytest.fixture
def windows(prefix, sidecar, model, probe):
    windows = Windows(sidecar, model, probe)
    yield windows
    wine.shut_down()
    wine.boot()


def test_run_passes_arguments_as_they_are(wheel, windows, sidecar):
    (sidecar.folder / "match.py").touch()
    words = ["*.py", "explain $WORD", "%WORD%", "~", "100%%"]
    show = [PYTHON, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))", *words]
    output = windows.run(COMMAND, "run", "--pool", "p", "--", *show, env={"WORD": "expanded"})
    assert json.loads(output.splitlines()[-1]) == words


@pytest.mark.parametrize("status", [7, 0xC000013A])
def test_run_exits_with_its_commands_status(wheel, windows, status):
    child = [PYTHON, "-c", f"import ctypes; ctypes.windll.kernel32.ExitProcess({status})"]
    # A Windows program must read the status, since Linux would keep only its last byte.
    read = "import subprocess, sys; print(subprocess.call(sys.argv[1:]))"
    output = windows.run(PYTHON, "-c", read, COMMAND, "run", "--pool", "p", "--", *child)
    assert int(output.splitlines()[-1]) == status


def test_a_sidecar_starts_while_a_stale_address_is_open(wheel, windows, sidecar):
    sidecar.home.mkdir()
    stale = {"url": "", "token": "stale" * 40, "pid": 0, "version": "0"}
    (sidecar.home / "sidecar.json").write_text(json.dumps(stale))
    hold = "import sys; file = open(sys.argv[1]); print('open', flush=True); input()"
    reader = windows.start(PYTHON, "-c", hold, windows_path(sidecar.home / "sidecar.json"))
    assert reader.stdout.readline() == "open\n"
    serve = windows.start(COMMAND, "serve")
    until(lambda: sidecar.endpoint not in (stale, None) or serve.poll() is not None)
    assert serve.poll() is None, wine.output_of(serve)
    assert (sidecar.listing()["leases"], reader.poll()) == ([], None)


@both_hosts
def test_a_burst_is_capped_by_a_sidecar_with_no_window_that_outlives_opencode(wheel, windows, line):
    host = windows.opencode(
        line, wheel, {"tool": {"concurrency": 3}}, map(windows.held, "abcdefgh")
    )
    assert windows.sees(host, running=3, waiting=5) == 3
    [console] = windows.consoles()
    assert "--headless" in console


@both_hosts
def test_memory_admits_three_hogs_of_five(wheel, windows, line):
    # Each is about 200 MB, with its interpreter, shell and console.
    options = {"machine": {"memory": "690MB"}}
    # Under Wine a program starts too slowly to show its size in a trial, so one runs first.
    first = windows.hog("first", "150 3")
    host = windows.opencode(line, wheel, options, map(windows.hog, "abcde"), first)
    assert windows.sees(host, running=1 + 3, waiting=2) == 3


@both_hosts
def test_control_with_no_limit_all_run_at_once(wheel, windows, line):
    host = windows.opencode(line, wheel, {}, map(windows.hog, "abcde"))
    assert windows.sees(host, running=5, waiting=0) == 5


@both_hosts
def test_the_younger_of_two_that_outgrow_a_budget_is_paused(wheel, windows, probe, sidecar, line):
    hogs = [windows.hog(name, "400 0 held late rate=100") for name in "ab"]
    host = windows.opencode(line, wheel, {"machine": {"memory": "450MB"}}, hogs)
    until(lambda: (sidecar.listing() or {}).get("paused"), what=sidecar.listing)

    def sizes():
        return sorted(probe.growth(name)[0] for name in "ab")

    until(lambda: sizes()[1] == 400)
    assert sizes()[0] < 300
    probe.let_go()
    assert (host.wait(90), sizes()) == (0, [400, 400])


@both_hosts
def test_a_command_that_passes_its_most_is_stopped(wheel, windows, probe, model, line):
    options = {"machine": {"memory": "8GB", "maxCommandMemory": "300MB"}}
    host = windows.opencode(line, wheel, options, [windows.hog("a", "1000 0 held rate=100")])
    assert host.wait(90) == 0
    assert probe.growth("a")[0] < 500
    messages = [each for exchange in model.exchanges for each in exchange.body["messages"]]
    [result] = {json.dumps(each["content"]) for each in messages if each["role"] == "tool"}
    assert "was stopped at a peak of" in result


@pytest.fixture
def index():
    index = package.Index(wine.WHEELS)
    yield index
    index.close()


@pytest.mark.parametrize(("line", "installer"), [(V2, "pip"), (V1, "uv")], ids=["v2", "v1"])
def test_the_package_builds_its_sidecar(windows, index, tmp_path, line, installer):
    if installer == "uv":
        with zipfile.ZipFile(next(wine.WHEELS.glob("uv-*"))) as archive:
            name = next(name for name in archive.namelist() if name.endswith("/uv.exe"))
            shutil.move(archive.extract(name, tmp_path / "unpacked"), tmp_path / "home")
    windows.env |= index.settings | {"PIP_CONFIG_FILE": "nul"}
    windows.env["WINEPATH"] = rf"C:\python;{windows_path(tmp_path / 'home')}"
    tarball = package.pack(tmp_path)
    entry = f"opencode-permits@file:Z:{tarball}"
    # opencode's own npm fails here, since Wine 8 cannot remove a file in the way that Bun asks.
    # So the package is put where opencode would put it, and found there.
    name = entry.replace(":", "_")
    place = tmp_path / "cache/opencode" / (f"npm/{name}/1" if line is V2 else f"packages/{name}")
    npm = ["npm", "install", "--offline", "--silent", "--no-audit", "--prefix", place, tarball]
    subprocess.run(npm, check=True)
    options = {"auto": True, "tool": {"concurrency": 3}}
    host = windows.opencode(line, entry, options, map(windows.held, "abcdefgh"))
    assert windows.sees(host, running=3, waiting=5, timeout=240) == 3
    [made_by] = tmp_path.glob("cache/opencode-permits/*/Lib/site-packages/click-*/INSTALLER")
    assert (made_by.read_text().strip(), index.builds) == (installer, 1)
