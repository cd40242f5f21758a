"""Listing the package is the only step: on real hosts, on Node, and through its own command."""

import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from opencode_permits import __version__
from tests.harness import package
from tests.harness.hosts import V2
from tests.harness.options import BARE
from tests.harness.package import NODE, UV, Index, path_with
from tests.harness.sidecar import EMPTY, patience
from tests.harness.terminal import list_panel, tui
from tests.harness.wait import until
from tests.recovery.links import Driver

pytestmark = pytest.mark.skipif(
    not package.WHEELS.exists() and not os.environ.get("CI"),
    reason="needs `python -m tests.harness.package`",
)
needs_node = pytest.mark.skipif(
    not NODE.exists() and not os.environ.get("CI"), reason="needs micromamba, for Node 22"
)

PYTHON = Path(sys._base_executable).resolve()
TMUX = shutil.which("tmux")
BUILDING = "preparing the sidecar"
DAY = 24 * 3600


@pytest.fixture(scope="session")
def specs(tmp_path_factory):
    return {
        "git": package.publish(tmp_path_factory.mktemp("remote") / "opencode-permits"),
        "tarball": f"file:{package.pack(tmp_path_factory.mktemp('packed'))}",
    }


@pytest.fixture
def sidecar(own_sidecar):
    """Not the folder of the shared hosts, which could start the checkout's sidecar there first."""
    return own_sidecar


@pytest.fixture
def index():
    index = Index()
    yield index
    index.close()


class User:
    """A machine with an empty cache, on which only Python and uv are installed."""

    def __init__(self, folder, index):
        self.folder = folder
        self.cache = folder / "my caché" / "opencode-permits"
        self.env = index.settings | {"XDG_CACHE_HOME": str(self.cache.parent), "SHELL": "/bin/sh"}
        self.has(python3=PYTHON, uv=UV)

    def has(self, **programs):
        shutil.rmtree(self.folder / "bin", ignore_errors=True)
        self.env["PATH"] = path_with(self.folder / "bin", **programs)

    @property
    def builds(self):
        return sorted(file.parent for file in self.cache.glob("*/pyvenv.cfg"))


@pytest.fixture
def user(tmp_path, index):
    return User(tmp_path, index)


@pytest.fixture
def listed(prepare, specs, user):
    """A host whose config has the package's entry, and nothing else of ours."""

    def listed(line, options, spec="tarball"):
        key, entry = line.entry(specs[spec], options)
        return prepare(line, None, env=user.env, **{key: [entry]})

    return listed


@pytest.fixture
def link(sidecar, user):
    """The shim's link with no command, so that it builds from the checkout as from a package."""
    drivers = []

    def link(seconds=10, **settings):
        env = user.env | patience(seconds)
        drivers.append(Driver("ts", sidecar, ttl=30, env=env, builds=True, **settings))
        return drivers[-1]

    yield link
    for driver in drivers:
        driver.close()


@pytest.fixture
def installed(specs, tmp_path):
    """The package's folder after `npm install`."""
    npm = ["npm", "install", "--offline", "--silent", "--no-audit", "--prefix", tmp_path]
    subprocess.run([*npm, specs["tarball"]], check=True)
    return tmp_path / "node_modules/opencode-permits"


@pytest.fixture
def command(installed, sidecar, user):
    """Starts the package's `opencode-permits`."""

    def command(*args, node=None):
        argv = [node or shutil.which("node"), installed.parent / ".bin/opencode-permits", *args]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        env = sidecar.env | user.env
        return psutil.Popen(argv, env=env, cwd=user.folder, text=True, **pipes)

    return command


def said(process):
    """All that it printed, once it has succeeded."""
    output = "".join(filter(None, process.communicate(timeout=100)))
    assert process.returncode == 0, output
    return output


def builders(user):
    found = psutil.process_iter(["cmdline", "environ"])
    return [
        process
        for process in found
        if (process.info["environ"] or {}).get("XDG_CACHE_HOME") == user.env["XDG_CACHE_HOME"]
        and str(process.info["cmdline"]).endswith("build_sidecar.py']")
    ]


@pytest.mark.parametrize("spec", ["git", "tarball"])
def test_the_entry_alone_caps_a_burst(line, spec, listed, model, probe, sidecar, user):
    host = listed(line, BARE | {"tool": {"concurrency": 3}}, spec)
    run = host.run(model.script(probe.held_calls(line, "abcdefgh")))
    probe.await_count(3)
    sidecar.await_counts(waiting=5)
    assert Path(sidecar.process.cmdline()[0]).parents[1:2] == tuple(user.builds)
    folder = Path(sidecar.process.environ()["OPENCODE_PERMITS_PACKAGE"])
    assert json.loads((folder / "package.json").read_text())["version"] == __version__
    probe.let_go()
    output = run.communicate()[0]
    assert (run.returncode, len(probe.ended), probe.peak()) == (0, 8, 3), output
    sidecar.await_empty()


@pytest.mark.skipif(not TMUX and not os.environ.get("CI"), reason="needs tmux")
@pytest.mark.parametrize("spec", ["git", "tarball"])
def test_a_turn_waits_for_the_build_with_a_notice_and_the_panel_loads(
    line, spec, specs, listed, index, model, probe
):
    index.open.clear()
    host = listed(line, BARE, spec)
    list_panel(host, specs[spec])
    host.server.env["PATH"] = path_with(Path(host.server.env["PATH"]), tmux=TMUX)
    screen = tui(host, "--prompt", model.script([line.shell(probe.command("a"))]))
    screen.sees(BUILDING, but_not="opencode-permits", timeout=90)  # which is a toast's title
    assert model.exchanges == []
    index.open.set()
    probe.await_started("a")
    screen.sees("permits on", but_not=BUILDING)


def test_a_turn_that_is_interrupted_during_the_build_takes_no_permit(
    line, listed, index, model, probe, sidecar
):
    index.open.clear()
    host = listed(line, {"models": {"fake": {"concurrency": 1}}}).start()
    turn = host.begin(model.script([line.shell(probe.command("interrupted"))]))
    # v1 opens its answer just before the hooks. An abort before that breaks its own start.
    begun = "script-0" if line is V2 else '"role": "assistant"'
    until(lambda: index.builds and begun in host.transcript(turn.session))
    host.interrupt(turn.session)
    index.open.set()
    host.turn(model.script([line.shell(probe.command("next"))]))
    assert probe.started == ["next"]
    sidecar.await_empty()


def test_with_no_python_the_bare_entry_goes_on_and_a_limit_of_ones_own_fails(
    line, listed, model, probe, sidecar, user
):
    user.has()
    user.env |= patience(1000)  # Neither may wait for an outage to be declared.
    why = "needs Python 3.11 or later, or uv, and neither is on PATH. Install one"
    steps = ([line.shell(probe.command(name))] for name in "ab")
    said(listed(line, BARE).run(model.script(*steps)))
    warning = json.loads((sidecar.home / "last-warning.json").read_text())["message"]
    assert warning.startswith("running without limits: ")
    assert why in warning

    own = listed(line, BARE | {"tool": {"concurrency": 2}})
    assert why in own.run(model.script([line.shell(probe.command("own"))])).communicate()[0]
    assert probe.started == ["a", "b"]


def test_ten_hosts_build_once_and_wait_past_their_patience(link, index, sidecar, user):
    index.open.clear()
    links = [link(seconds=2) for _ in range(10)]
    for n, each in enumerate(links):
        each.begin(n)
    until(lambda: all(BUILDING in str(each.lines) for each in links) and len(builders(user)) == 10)
    index.open.set()
    sidecar.await_counts(waiting=9)
    assert (index.builds, len(user.builds)) == (1, 1)


def test_a_build_that_is_killed_is_done_again(link, index, user):
    index.open.clear()
    first = link()
    until(lambda: index.builds)
    [abandoned] = user.builds
    first.process.kill()
    builders(user)[0].kill()  # Its installer lives on, as it would.
    second = link()
    second.begin("a")
    until(lambda: index.builds == 2)
    index.open.set()
    assert second.outcome("a") == "started"
    assert not (abandoned / "pyvenv.cfg").exists()


def test_with_no_network_one_failure_answers_all_and_a_later_try_mends_it(link, index, user):
    user.has(python3=PYTHON)
    index.open.clear()
    index.is_down = True
    links = [link(seconds=1) for _ in range(3)]
    for each in links:
        each.begin("a")
    until(lambda: len(builders(user)) == 3 and index.asked)
    [attempt] = user.builds
    index.open.set()
    for each in links:
        assert "pip cannot reach its package index. Connect to the network" in each.outcome("a")
    assert (user.cache / "failure").read_text().startswith(attempt.name)
    assert not attempt.exists()

    index.is_down = False
    until(lambda: list(user.cache.glob("*/*.ready")), 90)
    links[0].begin("b")
    assert links[0].outcome("b") == "started"


def test_work_that_may_go_without_does_not_wait_long_for_a_build(link, index, sidecar):
    index.open.clear()
    allowed, strict = link(seconds=0.5, on_unavailable="allow"), link(seconds=5)
    allowed.begin("a")
    strict.begin("b")
    assert allowed.outcome("a") == "started"
    assert allowed.notices[-1] == "running without limits: the sidecar is still being built"
    assert strict.outcomes == {}
    strict.end("b")
    index.open.set()
    # It is counted from then on.
    until(lambda: any(pool["used"] for pool in (sidecar.listing() or EMPTY)["pools"]))


def test_uv_alone_is_enough(command, user):
    managed = user.folder / "pythons"
    folder = managed / f"cpython-{platform.python_version()}-linux-{platform.machine()}-gnu/bin"
    folder.mkdir(parents=True)
    (folder / PYTHON.name).symlink_to(PYTHON)
    user.has(uv=UV)
    assert "uv could not get it" in command("--version").communicate()[1]
    user.env["UV_PYTHON_INSTALL_DIR"] = str(managed)
    assert __version__ in said(command("--version"))


def test_an_index_given_only_to_pip_is_used_though_uv_is_there(command, index, user):
    config = user.folder / "pip.conf"
    config.write_text(f"[global]\nindex-url = {index.url}\n[install]\nuser = true\ncompile = no")
    del user.env["PIP_INDEX_URL"], user.env["UV_DEFAULT_INDEX"]
    user.env |= {"PIP_CONFIG_FILE": str(config), "UV_OFFLINE": "1"}
    said(command("--version"))
    assert "bin/uv" not in (user.cache / "build.log").read_text()
    [build] = user.builds
    names = (folder.stem for folder in build.glob("lib/*/site-packages/*.dist-info"))
    pins = {"==".join(name.lower().rsplit("-", 1)).replace("_", "-") for name in names}
    locked = {line.split(" ")[0] for line in package.LOCK.read_text().splitlines()}
    assert len(pins) > 20
    assert pins <= locked


def test_an_old_build_is_cleared_once_nothing_uses_it(command, installed, index, sidecar, user):
    def grow_old():
        os.utime(old / "opencode-permits.ready", (time.time() - 8 * DAY,) * 2)

    said(command("rpc", "lease.list"))
    [old] = user.builds
    with (installed / "python/opencode_permits/_version.py").open("a") as source:
        source.write("# A later commit, of the same version.\n")
    grow_old()
    said(command("stop"))
    assert len(user.builds) == 2  # Its sidecar was still running.
    until(lambda: sidecar.endpoint is None)
    (old / "opencode-permits.ready").touch()
    said(command("--version"))
    assert len(user.builds) == 2  # Another project may want it tomorrow.
    grow_old()
    said(command("--version"))
    assert (old.exists(), len(user.builds), index.builds) == (False, 1, 2)

    # As when the Python that it was made from has been removed.
    (user.builds[0] / "bin/python").unlink()
    assert __version__ in said(command("--version"))


def test_an_update_within_a_version_gets_its_own_sidecar_and_keeps_it(
    installed, prepare, model, probe, sidecar, user, tmp_path
):
    def host(folder):
        options = {"pools": {"p": {"concurrency": 1, "commands": ["*"]}}}
        return prepare(V2, None, env=user.env, plugins=[V2.entry(str(folder), options)[1]])

    def run(folder, name):
        return host(folder).run(model.script(probe.held_calls(V2, [name])))

    # This one has work, so it races to bring its own sidecar back.
    runs = [run(installed, "a")]
    probe.await_started("a")
    updated = shutil.copytree(installed, tmp_path / "updated")
    with (updated / "python/opencode_permits/_version.py").open("a") as source:
        source.write("# A later commit, of the same version.\n")
    runs.append(run(updated, "b"))
    sidecar.await_counts(waiting=1, timeout=120)
    assert sidecar.process.environ()["OPENCODE_PERMITS_PACKAGE"] == str(updated)

    endpoint = sidecar.endpoint
    runs.append(run(installed, "c"))
    sidecar.await_counts(waiting=2)
    probe.let_go()
    for each in runs:
        said(each)
    assert (probe.ended, probe.peak(), sidecar.endpoint) == (list("abc"), 1, endpoint)


@needs_node
def test_the_packages_command_is_the_same_command_line(command, installed, probe, sidecar, user):
    (user.folder / "click.py").write_text("raise SystemExit('the project has its own click')")
    user.env["PYTHONPATH"] = str(user.folder)
    for n, node in enumerate([None, NODE]):  # The older Node cannot become the command.
        script = 'read line; echo "$line $0 $OPENCODE_PERMITS_PACKAGE"; exit 7'
        run = command("run", "--pool", "p", "--", "sh", "-c", script, "* é", node=node)
        assert (run.communicate("typed\n")[0], run.returncode) == ("typed * é \n", 7)
        run = command("run", "--pool", "p", "--", *probe.argv(str(n), held=True), node=node)
        probe.await_started(str(n))
        run.send_signal(signal.SIGTERM)
        assert run.wait(20) == 143
    assert sidecar.process.environ()["OPENCODE_PERMITS_PACKAGE"] == str(installed)
    sidecar.await_empty()


@needs_node
def test_the_installed_shim_caps_a_burst_on_node(installed, probe, sidecar, user):
    def desktop(entry):
        argv = [NODE, Path(__file__).with_name("desktop.mjs"), entry]
        argv += [probe.command(name, held=True) for name in "abcde"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(argv, env=sidecar.env | user.env, text=True, **pipes)

    control = desktop(installed / "plugin-js/index.ts").communicate()[1]
    assert "ERR_UNSUPPORTED_NODE_MODULES_TYPE_STRIPPING" in control
    exports = json.loads((installed / "package.json").read_text())["exports"]
    app = desktop(installed / exports["./server"])
    probe.await_count(2)
    sidecar.await_counts(2, 3)
    probe.let_go()
    said(app)
    assert (len(probe.ended), probe.peak()) == (5, 2)
    sidecar.await_empty()


def test_on_a_node_that_is_too_old_a_turn_fails_or_warns(installed):
    script = """
        import module from "node:module";
        delete module.registerHooks;
        const { server } = (await import(process.argv[1])).default;
        const client = { tui: { showToast: async ({ body }) => console.log(body.message) } };
        for (const options of [undefined, { tool: { concurrency: 1 } }]) {
          const hooks = await server({ client }, options);
          const twice = () => hooks["chat.params"]().then(hooks["chat.params"]);
          await twice().catch((error) => console.log(`failed: ${error.message}`));
        }
    """
    argv = ["node", "--input-type=module", "-e", script, installed / "plugin-js/entry.js"]
    warned, failed = subprocess.check_output(argv, text=True).splitlines()
    assert warned.startswith("running without limits: opencode-permits needs Node 22.15")
    assert failed.startswith("failed: opencode-permits needs Node 22.15")
