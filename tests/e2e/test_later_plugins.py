"""The tools of a plugin that is listed after ours are limited, whenever v2 loads it."""

import json

import pytest

from tests.harness.hosts import V2, plugin
from tests.harness.wait import until

ONE = {"tool": {"concurrency": 1}}
# Its setup and its tool each wait for a file, so that a test decides when they go on.
SOURCE = """async setup(ctx) {
    const { existsSync, writeFileSync } = await import("node:fs")
    const file = (name) => `${FOLDER}/${name}`
    const until = async (name) => {
        while (!existsSync(file(name))) await new Promise((r) => setTimeout(r, 20))
    }
    writeFileSync(file("loading"), "")
    await until("load")
    const execute = () => until("return").then(() => ({ content: "ok" }))
    const tool = { name: "late", description: "", input: { type: "object" }, execute }
    await ctx.tool.transform((tools) => tools.add({ ...tool, options: { codemode: false } }))
    writeFileSync(file("loaded"), "")
}"""


@pytest.fixture
def host(start, tmp_path):
    (tmp_path / "load").touch()
    source = SOURCE.replace("FOLDER", json.dumps(str(tmp_path)))
    return start(V2, ONE, **plugin(tmp_path, V2, source))


@pytest.fixture
def expect_limited(host, model, sidecar, tmp_path):
    def take_turn():
        turn = host.begin(model.script([("late", {})] * 3))
        sidecar.await_counts(leases=1, waiting=2, timeout=20)
        (tmp_path / "return").touch()
        turn.result()
        sidecar.await_empty()

    return take_turn


def test_from_the_first_turn(expect_limited):
    expect_limited()


def test_after_it_is_reloaded_with_new_options(host, model, tmp_path, expect_limited):
    host.turn(model.script())
    (tmp_path / "loaded").unlink()
    host.config["plugins"][0]["options"] = {"edited": True}
    host.configure(ONE)
    until((tmp_path / "loaded").exists)
    expect_limited()


def test_after_a_call_ends_while_both_are_reloaded(host, model, sidecar, tmp_path, expect_limited):
    wait = "until [ -e end ]; do sleep 0.02; done; echo ended with $?"
    turn = host.begin(model.script([host.shell(wait)]))
    sidecar.await_counts(leases=1, waiting=0, timeout=20)
    for name in ("load", "loading", "loaded"):
        (tmp_path / name).unlink()
    host.configure(ONE | {"lease": {"ttlMs": 600_000}})
    until((tmp_path / "loading").exists)
    (host.project / "end").touch()
    until(lambda: "ended with 0" in host.transcript(turn.session))
    (tmp_path / "load").touch()
    until((tmp_path / "loaded").exists)
    turn.result()
    expect_limited()
