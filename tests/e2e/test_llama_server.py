"""Six sessions on a real llama-server whose unified cache fits two of them."""

import json
import os

import pytest

from opencode_permits._models.local.servers import discover
from tests.harness import llama
from tests.harness.hosts import V2, provider
from tests.harness.wait import until

CONTEXT = 16_384

pytestmark = pytest.mark.skipif(
    not llama.MODEL.exists() and not os.environ.get("CI"),
    reason="no llama-server: install micromamba, then run `python -m tests.harness.llama`",
)


@pytest.fixture
def server(tmp_path):
    with llama.LlamaServer(tmp_path / "llama.log", CONTEXT) as server:
        yield server


def six_sessions(start, server, options):
    host = start(V2, options, provider={"fake": provider(server.url, context=CONTEXT, output=150)})
    return host, [host.begin(f"Session {n}: go on.") for n in range(6)]


def test_auto_keeps_six_sessions_inside_the_cache(start, server, sidecar):
    auto = {"models": {"fake": {"concurrency": "auto", "tokens": "auto"}}}
    host, turns = six_sessions(start, server, auto)
    for turn in turns:
        turn.result()
        assert "a" * 100 in host.transcript(turn.session)
    assert server.overflows() == 0
    assert server.peak_by_log() > 1
    sidecar.await_empty()


def test_control_without_the_plugin_they_overflow_it(start, server):
    six_sessions(start, server, None)
    assert until(server.overflows, 60)


def test_a_router_is_asked_without_loading_a_model(sidecar, tmp_path):
    (tmp_path / "models").mkdir()
    for name in ("one", "two"):
        (tmp_path / f"models/{name}.gguf").symlink_to(llama.MODEL)
    with llama.LlamaServer(tmp_path / "llama.log", 4096, models=tmp_path / "models") as router:

        def states():
            return [model["status"]["value"] for model in router.ask("/models")["data"]]

        def doctor():
            options = {"models": {"fake": {"tokens": "auto"}}}
            config = {
                "provider": {"fake": provider(router.url)},
                "plugin": [["opencode-permits", options]],
            }
            (tmp_path / "opencode.json").write_text(json.dumps(config))
            checks = json.loads(sidecar.cli("doctor", "--json", cwd=tmp_path, check=False).stdout)
            return next(check for check in checks["checks"] if check["check"] == "models.fake")

        assert (doctor()["status"], states()) == ("note", ["unloaded"] * 2)
        router.ask("/models/load", {"model": "two"})
        until(lambda: "loaded" in states())
        assert (doctor()["detail"], states()[0]) == ("4096 tokens and 4 slots", "unloaded")
        router.ask("/models/load", {"model": "one"})
        until(lambda: states() == ["loaded"] * 2)
        assert discover(router.url, "one").one_of_several
