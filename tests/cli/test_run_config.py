"""`run` takes its limit from the same configs that `check` reads."""

import json

import pytest

OPTIONS = '{"turn": {"concurrency": 77}}'


@pytest.fixture
def project(sidecar):
    """It has a copy of the plugin in a folder whose name does not say what it is."""
    project = sidecar.folder / "app"
    (project / "vendor").mkdir(parents=True)
    (project / "vendor/package.json").write_text('{"name": "opencode-permits"}')
    return project


def run(sidecar, project, **options):
    command = sidecar.command, "status", "--json"
    return sidecar.cli("run", "--", *command, cwd=project, **options)


def limit(done):
    return json.loads(done.stdout)["pools"][0]["limit"]


def test_run_obeys_what_check_accepts(sidecar, project):
    for package in ("./vendor", f"file://{project}/vendor", r"opencode\u002dpermits"):
        (project / "opencode.json").write_text(f'{{"plugin": [["{package}", {OPTIONS}]]}}')
        assert '"concurrency": 77' in sidecar.cli("check", cwd=project).stdout
        assert limit(run(sidecar, project)) == 77


def test_a_config_without_the_plugin_does_not_stop_run(sidecar, project):
    (project.parent / "opencode.json").write_text(
        f'{{"plugin": [["opencode-permits", {OPTIONS}]]}}'
    )
    for text in (
        '{"port": {env:PORT}, "plugin": ["other"]}',
        '{"port": {env:PORT}, "permission": {"bash": {"opencode-permits": "allow"}}}',
        '{"model": "a/b" "plugin": ["other"]}',
        '{"plugin": "other"}',
    ):
        (project / "opencode.json").write_text(text)
        content = {"OPENCODE_CONFIG_CONTENT": text}
        assert limit(run(sidecar, project, env=content)) == 77


def test_a_config_that_lists_the_plugin_and_cannot_be_read_stops_run(sidecar, project):
    for data in (
        b'{"model": "a/b" "plugin": ["./vendor"]}',
        b'{"model": "a/b, "plugin": ["./vendor"]}',
        b'{"port": {env:PORT}, "plugin": ["./vendor"]}',
        b'{"plugin": "./vendor"}',
        b'{"plugin": [opencode-permits]}',
        '{"plugin": ["opencode-permits"]}'.encode("utf-16"),
    ):
        (project / "opencode.json").write_bytes(data)
        done = run(sidecar, project, check=False)
        assert done.returncode == 125, data
        assert str(project / "opencode.json") in done.stderr
