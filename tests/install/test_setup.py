"""`setup` and `check` over arrangements of configs. They run in this process, for speed."""

import json
import os
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from click.testing import CliRunner

from opencode_permits._cli import main
from opencode_permits._client import limits
from opencode_permits._config.document import Document
from opencode_permits._config.hosts import unloadable
from opencode_permits._config.paths import plugin_folder
from opencode_permits._config.reading import read_as
from opencode_permits._install import doctor as checks
from opencode_permits._install.loading import Load, Witness
from tests.harness.layouts import Layouts

URL = "git+https://example.org/me/opencode-permits"
NAMED = f"opencode-permits@{URL}"
TWO = {"tool": {"concurrency": 2}}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "app").mkdir()
    monkeypatch.chdir(tmp_path / "app")
    with patch.dict(os.environ, {"HOME": str(tmp_path), "PATH": os.defpath}, clear=True):
        yield tmp_path


def cli(*args, status=0):
    done = CliRunner().invoke(main, args, catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.output


def write(file, **config):
    file = Path(file).expanduser()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(config))
    return file


def read(file):
    return Document.read(Path(file).expanduser()).data


@pytest.mark.parametrize("host", ["v1", "v2"])
@pytest.mark.parametrize("seed", range(6))
def test_after_setup_the_plugin_loads_or_the_user_is_told(seed, host, home, monkeypatch):
    layouts = Layouts(seed, home, [plugin_folder(), plugin_folder()])
    os.environ.update(layouts.env)
    monkeypatch.chdir(layouts.project())
    where = "--project" if seed % 3 == 0 else "--global"
    said = CliRunner().invoke(main, ["setup", where, "--host", host], catch_exceptions=False)
    in_force = read_as(host).in_force
    if said.exit_code:
        assert 'under "plugins", which opencode v1 does not read' in said.output
    elif in_force is None or unloadable(in_force, host):
        assert "warning: " in said.output
    else:
        assert "already listed" in cli("setup", where, "--host", host)
    cli("setup", "--remove", where, "--host", host)
    assert "is not listed in" in cli("setup", "--remove", where, "--host", host)


def test_a_package_replaces_the_path_and_then_stays():
    config = write("~/.config/opencode/opencode.json", plugin=[[str(plugin_folder()), TWO]])
    cli("setup", "--package", URL)
    assert "already listed" in cli("setup")
    cli("setup", "--project", "--host", "v1")
    assert read(config) == read("opencode.json") == {"plugin": [[NAMED, TWO]]}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (" ", "give a git URL"),
        ("./none.tgz", "does not exist"),
        ("opencode-permits-9.tgz", "does not exist"),
        ("opencode-permits", "is not on npm"),
        ("..", "is not the package opencode-permits"),
        ("opencode-permit", "which is not opencode-permits"),
    ],
)
def test_a_bad_package_is_refused(spec, message, home):
    assert message in cli("setup", "--package", spec, status=1)
    assert not (home / ".config").exists()


def test_from_a_cache_setup_writes_no_path(home):
    os.environ["OPENCODE_PERMITS_PACKAGE"] = str(home / ".npm/_npx/node_modules/opencode-permits")
    assert "setup --package SPEC" in cli("setup", status=1)
    cli("setup", "--package", URL)
    assert "already listed" in cli("setup")
    assert read("~/.config/opencode/opencode.json") == {"plugin": [NAMED]}


def test_a_path_in_a_tracked_file_is_warned_of():
    subprocess.run(["git", "init", "-q"], check=True)
    assert "warning" not in cli("setup", "--project")
    subprocess.run(["git", "add", "opencode.json"], check=True)
    assert "git tracks" in cli("setup", "--project")
    assert "warning" not in cli("setup", "--project", "--package", URL)


def test_a_secret_is_not_copied_into_the_project(home):
    config = write("~/.config/opencode/opencode.json", plugin=[[URL, {"priority": "{env:P}"}]])
    os.environ["P"] = "high"
    cli("setup", "--project")
    assert json.loads(Path("opencode.json").read_text()) == json.loads(config.read_text())
    assert json.loads(cli("check", "--json"))["options"]["priority"] == "high"


def test_setup_works_where_a_variable_is_not_set_and_check_names_it():
    Path("opencode.json").write_text(saved := '{"server": {"port": {env:PORT}}}')
    cli("setup", "--project")
    assert "{env:PORT} has no value here" in cli("check", status=1)
    os.environ["PORT"] = "1"
    assert "opencode.json: ok" in cli("check")
    cli("setup", "--project", "--remove")
    assert Path("opencode.json").read_text() == saved


def test_an_entry_that_v1_ignores_is_copied_to_where_it_counts():
    write("~/.config/opencode/opencode.json", plugin=[[str(plugin_folder()), TWO]])
    config = write("~/.config/opencode/opencode.jsonc", plugin=["other"])
    assert f"list of {config} replaces this one" in cli("check", "--host", "v1", status=1)
    cli("setup", "--host", "v1")
    assert read(config) == {"plugin": ["other", [str(plugin_folder()), TWO]]}
    assert json.loads(cli("check", "--host", "v1", "--json"))["warnings"] == []


def test_a_list_that_switches_other_plugins_off_is_named_and_stays():
    others = write("~/.config/opencode/config.json", plugin=["other"])
    config = write("~/.config/opencode/opencode.json", plugin=[URL])
    assert f"switches off the plugins in {others}" in cli("check", "--host", "v1")
    assert f"switches off the plugins in {others}" in cli("setup", "--remove")
    assert read(config) == {"plugin": []}


def test_with_no_opencode_to_ask_check_says_when_the_host_matters():
    write("~/.config/opencode/config.json", plugin=[URL])
    assert "give --host v2" in cli("check")
    assert "v2 does not read this file" in cli("check", "--host", "v2", status=1)


def test_a_windows_url_is_not_taken_for_a_path_below_the_project():
    write("opencode.json", plugin=["file:///C:/My%20Tools/opencode-permits/plugin"])
    assert f"it lists {Path('C:/My Tools/opencode-permits/plugin')}, which is gone" in cli("check")


@pytest.mark.parametrize("placeholder", ["{env:TOK}", "{file:token}"])
def test_a_token_in_a_package_is_neither_copied_nor_printed(placeholder, home):
    package = f"opencode-permits@git+https://{placeholder}@example.org/limits"
    config = write("~/.config/opencode/opencode.json", plugin=[[package, TWO]])
    os.environ["TOK"] = "s3cret"
    config.with_name("token").write_text("s3cret")
    assert json.loads(cli("check", "--json"))["package"] == package
    assert "already listed" in cli("setup")
    cli("setup", "--project")
    copy = package.replace("{file:", f"{{file:{config.parent}/")
    assert json.loads(Path("opencode.json").read_text()) == {"plugin": [[copy, TWO]]}

    write("opencode.json", plugin=[URL])
    said = cli("check", "--host", "v2")
    assert f"the first install, {package} in" in said
    assert "s3cret" not in said


def test_a_token_in_an_entry_that_is_all_one_placeholder_is_not_copied():
    write("~/.config/opencode/opencode.json").write_text('{"plugin": [{env:ENTRY}]}')
    os.environ["ENTRY"] = '["git+https://s3cret@example.org/opencode-permits", {}]'
    assert json.loads(cli("check", "--json"))["package"] == "{env:ENTRY}"
    assert "cannot be copied" in cli("setup", "--project", status=1)
    assert not Path("opencode.json").exists()


@pytest.fixture
def doctor(monkeypatch):
    """Runs `doctor` with no sidecar, against a v1 that gives this answer."""
    monkeypatch.setattr(checks, "version_of", lambda: (1, 19, 5))
    monkeypatch.setattr(checks, "_sidecar", lambda _tell: [])

    def doctor(load):
        monkeypatch.setattr(checks, "load_in", lambda _: load)
        return CliRunner().invoke(main, ["doctor"], catch_exceptions=False).output

    return doctor


@pytest.mark.parametrize(
    "load",
    [
        Load(Witness("0.2.0", "/packages/git+https:/s3cret@example.org/x", TWO), []),
        Load(None, ["cannot fetch https://s3cret@example.org/x"]),
    ],
)
def test_doctor_does_not_repeat_a_token_that_opencode_quotes(load, doctor):
    write("opencode.json", plugin=[["opencode-permits@git+https://{env:TOK}@example.org/x", TWO]])
    os.environ["TOK"] = "s3cret"
    said = doctor(load)
    assert "/{env:TOK}@example.org/x" in said
    assert "s3cret" not in said


@pytest.mark.parametrize(
    ("spec", "listed"),
    [
        (URL, URL),
        (NAMED, URL),
        ("github:me/opencode-permits", "github:me/opencode-permits"),
        ("https://example.org/opencode-permits.tgz", "https://example.org/opencode-permits.tgz"),
        ("git+file://HERE/opencode-permits", "git+file://HERE/opencode-permits"),
        ("opencode-permits-0.2.0.tgz", "file:HERE/opencode-permits-0.2.0.tgz"),
        ("file:opencode-permits-0.2.0.tgz", "file:HERE/opencode-permits-0.2.0.tgz"),
    ],
)
def test_a_package_is_listed_with_the_name_before_it(spec, listed):
    Path("opencode-permits").mkdir()
    Path("opencode-permits-0.2.0.tgz").touch()
    spec, listed = (each.replace("HERE", str(Path.cwd())) for each in (spec, listed))
    cli("setup", "--package", spec)
    assert json.loads(cli("check", "--json"))["package"] == f"opencode-permits@{listed}"
    assert "already listed" in cli("setup", "--package", spec)


def test_the_bare_name_is_warned_of_and_mended_to_the_folder():
    config = write("~/.config/opencode/opencode.json", plugin=[["opencode-permits", TWO]])
    assert "not on npm" in cli("check")
    assert "not on npm" in cli("check", str(config))
    assert "not on npm" in cli("setup", "--project", "--host", "v2")
    assert read("opencode.json")["plugins"] == [{"package": str(plugin_folder()), "options": TWO}]
    cli("setup")
    assert read(config) == {"plugin": [[str(plugin_folder()), TWO]]}
    assert "not on npm" not in cli("check")


@pytest.mark.parametrize(
    ("package", "host", "cause"),
    [
        ("opencode-permits@file:/nowhere/x.tgz", "v1", "/nowhere/x.tgz, which is gone"),
        ("opencode-permits@git+file:///nowhere/x", "v2", "/nowhere/x, which is gone"),
        ("/nowhere/opencode-permits-0.2.0.tgz", "v1", "which is gone"),
        ("https://example.org/opencode-permits-0.2.0.tgz", "v2", "installs this URL only if"),
        ("./opencode-permits", "v1", "which has no plugin"),
    ],
)
def test_check_fails_for_an_entry_that_cannot_load(package, host, cause):
    Path("opencode-permits").mkdir()
    write("opencode.json", plugin=[[package, TWO]])
    assert cause in cli("check", "--host", host, status=1)
    assert cause in cli("check", "opencode.json", "--host", host)


def test_setup_keeps_a_tarball_that_cannot_load_and_says_so():
    write("opencode.json", **(config := {"plugin": ["opencode-permits@file:/nowhere/x.tgz"]}))
    assert "will not load the plugin here" in cli("setup", "--project")
    assert read("opencode.json") == config


def test_the_repository_that_opencode_has_installed_from_may_be_gone():
    url = "git+file:///nowhere/x"
    write("opencode.json", plugin=[f"opencode-permits@{url}"])
    write("~/.cache/opencode/npm/git-1/1/package.json", dependencies={"opencode-permits": url})
    assert json.loads(cli("check", "--json", "--host", "v2"))["warnings"] == []


def damage(name, text='{"plugin": ['):
    file = write(f"~/.config/opencode/{name}")
    file.write_text(text)
    return file


def test_a_damaged_file_that_the_host_never_reads_is_skipped():
    damaged = damage("config.json")
    assert "warning" not in cli("setup", "--host", "v2")
    assert "Removed the plugin" in cli("setup", "--remove", "--host", "v2")
    assert f"Error: {damaged}, line 1" in cli("setup", status=1)
    assert damaged.read_text() == '{"plugin": ['


@pytest.mark.parametrize(
    ("name", "text", "host"),
    [
        ("config.json", '{"plugin": [', "v1"),
        ("opencode.json", '{"plugin": [', "v2"),
        ("opencode.jsonc", '{"plugin": 1}', "v2"),
    ],
)
def test_a_damaged_file_that_the_host_reads_stops_setup(name, text, host):
    damaged = damage(name, text)
    assert f"Error: {damaged}" in cli("setup", "--host", host, status=1)
    assert [file.read_text() for file in damaged.parent.iterdir()] == [text]


def test_remove_prints_every_entry_as_it_was_written():
    first = f'["{NAMED}", {{\n// more runs out of memory\n"tool": {{"concurrency": {{env:N}}}}}}]'
    second = '{"package": "/x/opencode-permits/plugin", "options": {"auto": true}}'
    Path("opencode.json").write_text(f'{{"plugin": [{first}], "plugins": [{second}]}}')
    os.environ["N"] = "2"
    said = cli("setup", "--project", "--remove")
    assert f"The entry was {first}\nThe entry was {second}\n" in said
    assert read("opencode.json") == {}


@pytest.mark.parametrize(
    "options",
    [
        {"pools": {"gpu": {"scope": "{env:S}"}}},
        {"models": {"local": {"scope": "shared"}}},
        {"subagent": {"scope": "shared"}},
    ],
)
def test_sharing_is_read_from_placeholders_and_managed_configs(options, home):
    os.environ |= {"S": "shared", "OPENCODE_TEST_MANAGED_CONFIG_DIR": str(home / "managed")}
    os.environ["OPENCODE_PERMITS_SHARED_URL"] = "redis://127.0.0.1"
    write("~/managed/opencode.json", plugin=[[NAMED, options]])
    assert limits.may_share()
    assert limits.config_query()["sharedUrl"] == "redis://127.0.0.1"


def test_only_the_entry_in_force_shares_and_it_is_read_once_a_second(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(limits, "time", clock)
    write("~/.config/opencode/opencode.json", plugin=[[NAMED, {"subagent": {"scope": "shared"}}]])
    config = write("opencode.json", plugin=[[NAMED, TWO]])
    assert not limits.may_share()
    config.unlink()
    assert not limits.may_share()
    clock.monotonic = lambda: 1
    assert limits.may_share()


def test_doctor_shows_the_last_warning_for_a_day_unless_it_is_damaged(doctor, home):
    os.environ["OPENCODE_PERMITS_HOME"] = str(home / "state")
    load = Load(None, [])

    def warned(hours, message="running without limits"):
        at = (datetime.now(UTC) - timedelta(hours=hours)).isoformat().replace("+00:00", "Z")
        return write("~/state/last-warning.json", at=at, message=message)

    warned(23)
    assert "note  last warning: 23 h ago: running without limits" in doctor(load)
    warned(25)
    assert "last warning" not in doctor(load)
    file = warned(1, message=None)
    for text in (file.read_text(), "{", "[]", "{}", '{"at": "noon", "message": "a"}'):
        file.write_text(text)
        assert "last warning" not in doctor(load)
