"""The pipx route, from installs outside the checkout. `scripts/test --all` makes them."""

import os
from pathlib import Path

import pytest

from tests.harness.hosts import V1, V2, give_options

pytestmark = pytest.mark.own_state_folder


@pytest.mark.parametrize(
    ("install", "line"), [("from a whéel", V2), ("from a whéel", V1), ("from git", V2)]
)
def test_install_setup_limit(prepare, model, probe, sidecar, install, line):
    prefix = Path(os.environ.get("PERMITS_TEST_INSTALLS", "none"), install)
    if not prefix.exists():
        pytest.skip("only `scripts/test --all` makes this install")
    sidecar.command = prefix / "bin/opencode-permits"
    host = prepare(line, None, env={})
    home = {"HOME": host.server.env["HOME"]}
    config = Path(home["HOME"], ".config/opencode/opencode.jsonc")
    config.write_bytes('\ufeff{\r\n  // Zoë\'s\r\n  "username": "z",\r\n}\r\n'.encode())

    sidecar.cli("setup", "--host", line.line, env=home)
    give_options(config, line, {"tool": {"concurrency": 3}})
    assert '"concurrency": 3' in sidecar.cli("check", env=home).stdout

    run = host.run(model.script([line.shell(probe.command(str(n), held=True)) for n in range(20)]))
    probe.await_count(3)
    sidecar.await_counts(waiting=17)
    assert str(prefix) in " ".join(sidecar.process.cmdline())
    probe.let_go()
    output = run.communicate()[0]
    assert (run.returncode, len(probe.ended), probe.peak()) == (0, 20, 3), output
    sidecar.await_empty()
