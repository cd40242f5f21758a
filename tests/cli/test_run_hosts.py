"""`run` reads the configs in its own environment, as the opencode on PATH does."""

import json

URL = "git+https://example.org/me/opencode-permits.git#main"


def test_run_obeys_the_entry_that_the_host_would(running):
    far = running.folder / "home/.config/opencode/opencode.json"
    far.parent.mkdir(parents=True)
    far.write_text(json.dumps({"plugin": [[URL, {"turn": {"concurrency": 11}}]]}))
    (running.folder / "opencode.json").write_text(
        '{"plugin": [["file:opencode-permits-0.2.0.tgz", {"turn": {"concurrency": {env:N}}}]]}'
    )
    (running.folder / "opencode-permits-0.2.0.tgz").touch()
    program, asked = running.folder / "opencode", running.folder / "asked"
    # The sidecar is already running, and has no N.
    env = {"N": "22", "PATH": f"{running.folder}:{running.env['PATH']}"}

    def limit_on(version):
        program.write_text(f"#!/bin/sh\necho {version} | tee -a '{asked}'\n")
        program.chmod(0o755)
        done = running.cli("run", "--", running.command, "status", "--json", env=env)
        return json.loads(done.stdout)["pools"][0]["limit"]

    assert [limit_on("2.2.5"), limit_on("1.19.5")] == [11, 22]
    env["N"] = "-1"
    refused = running.cli("run", "--", "true", env=env, check=False)
    assert f"{running.folder}/opencode.json: turn.concurrency is -1" in refused.stderr
    assert asked.read_text().split() == ["2.2.5", "1.19.5"]
