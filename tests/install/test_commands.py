import json
from pathlib import Path

import pytest

from opencode_permits import __version__
from opencode_permits._config.paths import plugin_folder
from opencode_permits._config.validate import validate

SAVED = '\ufeff{\r\n  // mine\r\n  "model": "a/b",\r\n}\r\n'


def fake_opencode(sidecar, version):
    program = sidecar.folder / "bin/opencode"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\necho {version}\n")
    program.chmod(0o755)
    return {"PATH": f"{program.parent}:{sidecar.env['PATH']}"}


@pytest.fixture
def config(sidecar):
    return Path(sidecar.env["HOME"], ".config/opencode/opencode.json")


def test_the_plugins_path_holds_no_version(sidecar):
    path = Path(sidecar.cli("plugin-path").stdout.strip())
    assert path == sidecar.command.parents[1] / "share/opencode-permits/plugin"
    assert (path / "index.ts").exists()


@pytest.mark.parametrize(("version", "key"), [("opencode v2.2.5", "plugins"), ("1.19.5", "plugin")])
def test_setup_writes_for_the_opencode_on_path(sidecar, config, version, key):
    sidecar.cli("setup", env=fake_opencode(sidecar, version))
    assert json.loads(config.read_text()) == {key: [str(plugin_folder())]}
    options = json.loads(sidecar.cli("check", "--json").stdout)["options"]
    assert (options["auto"], options["machine"]) == (True, {"memory": "auto", "cpus": "auto"})


def test_setup_edits_through_a_link_and_keeps_the_mode_and_the_rest(sidecar):
    project, real = sidecar.folder / "my projé", sidecar.folder / "dotfile"
    project.mkdir()
    real.write_bytes(SAVED.encode())
    real.chmod(0o640)
    (project / "opencode.jsonc").symlink_to(real)
    sidecar.cli("setup", "--project", "--host", "v2", cwd=project)
    once = real.read_bytes()
    assert "already listed" in sidecar.cli("setup", "--project", cwd=project).stdout
    assert real.read_bytes() == once
    assert once.startswith(SAVED.encode().removesuffix(b"}\r\n") + b'  "plugins": [\r\n')
    assert ([file.name for file in project.iterdir()], real.stat().st_mode & 0o777) == (
        ["opencode.jsonc"],
        0o640,
    )


def test_setup_for_a_project_does_not_lift_the_global_limits(sidecar, config):
    options = {"auto": False, "tool": {"concurrency": 2}}
    config.parent.mkdir(parents=True)
    config.write_text(json.dumps({"plugin": [["opencode-permits", options]]}))
    sidecar.cli("setup", "--project")
    checked = json.loads(sidecar.cli("check", "--json").stdout)
    assert (checked["file"], checked["options"]) == (str(sidecar.folder / "opencode.json"), options)


@pytest.mark.parametrize("command", ["setup", "check"])
def test_a_broken_config_is_named_and_left_untouched(sidecar, config, command):
    config.parent.mkdir(parents=True)
    config.write_text('{\n"a": 1\n"b": 2}')
    done = sidecar.cli(command, check=False)
    assert (done.returncode, config.read_text()) == (1, '{\n"a": 1\n"b": 2}')
    assert f"{config}, line 3" in done.stderr


def test_check_gives_every_fault_to_people_and_to_scripts(sidecar):
    options = {"tool": {"concurrency": -1}, "queu": {}}
    (sidecar.folder / "c.json").write_text(json.dumps({"plugin": [["opencode-permits", options]]}))
    assert "c.json: tool.concurrency is -1" in sidecar.cli("check", "c.json", check=False).stderr
    done = sidecar.cli("check", "c.json", "--json", check=False)
    assert (done.returncode, len(json.loads(done.stdout)["errors"])) == (1, 2)
    assert "run `opencode-permits setup`" in sidecar.cli("check", check=False).stderr


def test_doctor_gives_a_fix_for_each_fault(sidecar, model):
    options = {"models": {"local": {"tokens": "auto"}}}
    config = {
        "provider": {"local": {"options": {"baseURL": model.url}}},
        "plugin": [["/gone/opencode-permits/plugin", options]],
    }
    (sidecar.folder / "opencode.json").write_text(json.dumps(config))
    done = sidecar.cli("doctor", "--json", env=fake_opencode(sidecar, "2.0.1"), check=False)
    faults = {
        c["check"]: c["fix"] for c in json.loads(done.stdout)["checks"] if c["status"] == "fault"
    }
    assert (done.returncode, list(faults)) == (1, ["opencode", "plugin", "models.local"])
    assert all(faults.values())

    model.pages["/props"] = {"default_generation_settings": {"n_ctx": 8192}, "total_slots": 4}
    (sidecar.folder / "bin/opencode").write_text("#!/bin/sh\necho 2.2.5\n")
    sidecar.cli("setup", "--project")
    report = sidecar.cli("doctor", env={"PATH": str(sidecar.folder / "bin")}).stdout
    assert "8192 tokens and 4 slots" in report
    validate(json.loads(done.stdout)["suggested"])

    model.pages = {"/api/ps": {"models": [{"name": "m", "context_length": 4096}]}}
    report = sidecar.cli("doctor", env={"PATH": str(sidecar.folder / "bin")}).stdout
    assert "4,096 tokens" in report
    assert "OLLAMA_CONTEXT_LENGTH" in report


def test_precache_shows_the_block_as_text(sidecar):
    project = sidecar.folder / "app"
    project.mkdir()
    (project / "notes.md").write_text("plan \x1b[2J")
    options = {"precache": {"files": ["notes.md", "missing.md"]}}
    (project / "opencode.json").write_text(json.dumps({"plugin": [["opencode-permits", options]]}))
    shown = sidecar.cli("precache", cwd=project)
    exact = json.loads(sidecar.cli("precache", "--json", cwd=project).stdout)
    assert "plan \\x1b[2J" in shown.stdout
    assert f"version {exact['version']}, {len(exact['text'].encode())} bytes" in shown.stderr
    assert "missing.md: it does not exist" in shown.stderr
    (project / "notes.md").write_text("a → b")
    narrow = sidecar.cli("precache", cwd=project, env={"PYTHONIOENCODING": "cp1252"})
    assert "a \\u2192 b" in narrow.stdout


def test_version_and_completion(sidecar):
    assert sidecar.cli("--version").stdout == f"opencode-permits {__version__}\n"
    assert "_OPENCODE_PERMITS_COMPLETE" in sidecar.cli("completion", "bash").stdout
    asked = {"_OPENCODE_PERMITS_COMPLETE": "bash_complete", "COMP_WORDS": "x st", "COMP_CWORD": "1"}
    assert sidecar.cli(env=asked).stdout.split() == ["plain,status", "plain,stop"]


def test_check_prints_what_auto_means_and_warns_of_a_key_that_names_no_provider(sidecar):
    keys = "zai/glm-5", "mine", "lm-studio", "claude-sonnet-4"
    options = {"models": {key: {"concurrency": 1} for key in keys}}
    config = {"provider": {"mine": {}}, "plugin": [[str(plugin_folder()), options]]}
    (sidecar.folder / "opencode.json").write_text(json.dumps(config))
    checked = json.loads(sidecar.cli("check", "--json").stdout)
    assert checked["options"]["models"]["*"] == {"concurrency": "auto", "tokens": "auto"}
    typo, model = checked["warnings"]
    assert typo.startswith("models.lm-studio names no provider")
    assert typo.endswith('did you mean "lmstudio"?')
    assert model.endswith('use "provider" or "provider/model"')
    assert typo in sidecar.cli("doctor", check=False).stdout
