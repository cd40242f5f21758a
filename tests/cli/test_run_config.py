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


def run(sidecar, project, *flags, **options):
    command = sidecar.command, "status", "--json"
    return sidecar.cli("run", *flags, "--", *command, cwd=project, **options)


def limit(done):
    return json.loads(done.stdout)["pools"][0]["limit"]


@pytest.mark.slow
def test_run_obeys_what_check_accepts(sidecar, project):
    for package in ("./vendor", f"file://{project}/vendor", r"opencode\u002dpermits"):
        (project / "opencode.json").write_text(f'{{"plugin": [["{package}", {OPTIONS}]]}}')
        assert '"concurrency": 77' in sidecar.cli("check", cwd=project).stdout
        assert limit(run(sidecar, project)) == 77


@pytest.mark.slow
@pytest.mark.parametrize(
    "data",
    [
        b'{"model": "a/b" "plugin": ["./vendor"]}',
        b'{"port": {env:PORT}, "plugin": ["other"]}',
        '{"plugin": ["opencode-permits"]}'.encode("utf-16"),
    ],
)
def test_a_config_that_cannot_be_parsed_stops_a_run_that_needs_it(running, project, data):
    (project / "opencode.json").write_bytes(data)
    # Even with a limit of its own, a pool may be a shared one.
    for flags in ((), ("--pool", "builds", "--limit", 1)):
        done = running.cli("run", *flags, "--", "true", cwd=project, check=False)
        assert done.returncode == 125
        assert f"{project / 'opencode.json'}, line 1" in done.stderr
    assert limit(run(running, project, "--limit", 3)) == 3


def test_a_damaged_file_that_the_installed_host_never_reads_does_not_stop_run(sidecar, project):
    (project / "opencode.json").write_text(f'{{"plugin": [["./vendor", {OPTIONS}]]}}')
    (only_v1 := sidecar.folder / "home/.config/opencode/config.json").parent.mkdir(parents=True)
    only_v1.write_text("{")
    (project / "opencode").write_text("#!/bin/sh\necho 2.2.5\n")
    (project / "opencode").chmod(0o755)
    assert limit(run(sidecar, project, env={"PATH": str(project)})) == 77


def test_a_number_that_json_cannot_carry_is_refused_with_its_file(sidecar, project):
    (project / "opencode.json").write_text('{"plugin": [["./vendor", {"turn": 1e999}]]}')
    assert f"{project / 'opencode.json'}: a number" in run(sidecar, project, check=False).stderr
