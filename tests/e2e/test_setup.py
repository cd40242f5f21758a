"""`setup`, `check` and `doctor` with a real opencode on PATH."""

import json
import shutil
import subprocess
import tarfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from tests.harness.binaries import opencode
from tests.harness.hosts import V1, V2, Server, give_options, plugin_path
from tests.harness.layouts import copy_of


class User:
    def __init__(self, line, sidecar):
        server = Server(line, sidecar)
        self.sidecar, self.home = sidecar, server.folder
        self.env = server.env | {"PATH": f"{opencode(line.line).parent}:{server.env['PATH']}"}
        self.configs, self.project = self.home / ".config/opencode", self.home / "my projé"
        subprocess.run(["git", "init", "-q", self.project], check=True)

    def cli(self, *args, check=True):
        return self.sidecar.cli(*args, env=self.env, cwd=self.project, check=check)

    def doctor(self):
        """The status and detail of each check."""
        checks = json.loads(self.cli("doctor", "--json", check=False).stdout)["checks"]
        return {each["check"]: f"{each['status']}: {each['detail']}" for each in checks[::-1]}


def other_plugin(folder):
    """It leaves a file when it loads."""
    folder.mkdir()
    (folder / "package.json").write_text('{"type": "module", "exports": {".": "./index.js"}}')
    (folder / "index.js").write_text(
        f'(await import("node:fs")).writeFileSync({json.dumps(f"{folder}/loaded")}, "");'
        "export default { id: 'other', setup() {}, server: async () => ({}) }"
    )
    return folder


@pytest.mark.parametrize("name", ["opencode.jsonc", "config.json"])
def test_on_v1_setup_joins_the_list_that_counts(name, sidecar):
    user = User(V1, sidecar)
    other = other_plugin(user.home / "other")
    schema = '"$schema": "https://opencode.ai/config.json"'  # or v1 would add it
    saved = {"opencode.json": f"{{{schema}}}", name: f'{{{schema}, "plugin": ["{other}"]}}'}
    for each, text in saved.items():
        (user.configs / each).write_text(text)
    user.cli("setup")
    assert user.doctor()["loaded"].startswith("ok: opencode loads version")
    assert (other / "loaded").exists()
    user.cli("setup", "--remove")
    assert {each: (user.configs / each).read_text() for each in saved} == saved


def test_on_v2_setup_follows_the_config_folder_and_keeps_a_placeholder(sidecar):
    user = User(V2, sidecar)
    user.cli("setup")
    user.env |= {"OPENCODE_CONFIG_DIR": str(user.home / "moved"), "DEPTH": "2"}
    assert "v2 does not read this file" in user.cli("check", check=False).stderr
    assert user.doctor()["loaded"].startswith("fault: opencode does not load the plugin")

    (user.home / "moved").mkdir(exist_ok=True)
    config = user.home / "moved/opencode.json"
    config.write_text('{"experimental": {"subagent_depth": {env:DEPTH}}}')
    user.cli("setup")
    assert "{env:DEPTH}" in config.read_text()
    assert user.doctor()["loaded"].startswith("ok: opencode loads version")


def test_doctor_sees_a_plugin_that_is_listed_well_and_does_not_load(line, sidecar, tmp_path):
    user = User(line, sidecar)
    broken = copy_of(plugin_path(sidecar.command), tmp_path)
    (broken / "project.ts").write_text("throw new Error('damaged')")
    user.cli("setup", "--package", broken)
    assert user.doctor()["loaded"].startswith("fault: opencode does not load the plugin")


def test_doctor_gives_the_words_of_a_v1_that_refuses_the_config(sidecar):
    user = User(V1, sidecar)
    user.cli("setup")
    (user.project / "opencode.json").write_text('{"username": "{file:missing.txt}"}')
    loaded = user.doctor()["loaded"]
    assert loaded.startswith("fault: opencode does not start here")
    assert "missing.txt" in loaded


@pytest.fixture
def packages(sidecar, tmp_path):
    """The plugin in three kinds of package. None says in its name what it is."""
    package = shutil.copytree(plugin_path(sidecar.command), tmp_path / "package")
    manifest = json.loads((package / "package.json").read_text())
    manifest["exports"]["./server"] = "./index.ts"
    (package / "package.json").write_text(json.dumps(manifest))
    with tarfile.open(tmp_path / "limits.tgz", "w:gz") as archive:
        archive.add(package, "package")
    git = ["git", "-C", package, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for args in ("init -q", "add .", "commit -qm a", "clone -q --bare . ../bare"):
        subprocess.run([*git, *args.split()], check=True)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as web:
        Thread(target=web.serve_forever, args=[0.05]).start()
        yield {
            "git": f"git+{(tmp_path / 'bare').as_uri()}",
            "tarball": tmp_path / "limits.tgz",
            "URL": f"http://127.0.0.1:{web.server_port}/limits.tgz",
        }
        web.shutdown()


@pytest.mark.parametrize("kind", ["git", "tarball", "URL"])
def test_a_package_that_setup_lists_loads(line, kind, packages, sidecar):
    user = User(line, sidecar)
    user.cli("setup", "--project", "--package", packages[kind])
    config = user.project / "opencode.json"
    give_options(config, line, {"sidecar": {"command": str(sidecar.command)}})
    found = user.doctor()
    assert found["plugin"] == f"ok: listed in {config}"
    assert found["loaded"].startswith("ok: opencode loads version"), found
    assert "node_modules" in found["loaded"]


def list_by_hand(user, package):
    entry = [package, {"sidecar": {"command": str(user.sidecar.command)}}]
    (user.project / "opencode.json").write_text(json.dumps({"plugin": [entry]}))


def test_a_url_that_names_nothing_is_known_once_opencode_has_installed_it(line, packages, sidecar):
    user = User(line, sidecar)
    list_by_hand(user, packages["git"])
    assert user.doctor()["loaded"].startswith("ok: opencode loads version")
    shutil.rmtree(packages["tarball"].with_name("bare"))  # as if it were on another machine
    assert json.loads(user.cli("check", "--json").stdout)["package"] == packages["git"]


def test_on_v2_a_web_address_needs_the_name_before_it(packages, sidecar):
    user = User(V2, sidecar)
    shutil.copy(packages["tarball"], packages["tarball"].with_name("opencode-permits-1.tgz"))
    list_by_hand(user, packages["URL"].replace("limits", "opencode-permits-1"))
    found = user.doctor()
    assert "installs this URL only if" in found["plugin"]
    assert found["loaded"].startswith("fault: opencode does not load the plugin")
    user.cli("setup", "--project")
    assert user.doctor()["loaded"].startswith("ok: opencode loads version")


def test_on_v2_a_bare_name_does_not_replace_the_options_of_what_has_loaded(sidecar):
    user = User(V2, sidecar)
    user.cli("setup")
    entry = {"package": "opencode-permits", "options": {"tool": {"concurrency": 2}}}
    (user.project / "opencode.json").write_text(json.dumps({"plugins": [entry]}))
    checked = json.loads(user.cli("check", "--json").stdout)
    assert checked["file"] == str(user.configs / "opencode.json")
    assert "takes this name for the plugin" in checked["warnings"][0]
    # This is a fault if opencode gives the plugin other options than `check` printed.
    assert user.doctor()["loaded"].startswith("ok: opencode loads version")
