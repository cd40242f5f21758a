"""A host whose wall clock is set back, or whose environment names a proxy."""

import re
import socket
from contextlib import suppress

import pytest

from tests.harness.hosts import V1, V2, plugin
from tests.harness.wait import until

ONE_SUBAGENT = {"subagent": {"concurrency": 1}}


def child_of(model, prompt):
    return re.search(r"ses_\w+", model.results(prompt)[0])[0]


def test_a_clock_that_is_set_back_leaks_no_slot_and_fails_no_call(
    line, start, model, probe, sidecar, tmp_path
):
    stepped = tmp_path / "stepped"
    shift = f"""async () => {{
        const {{ existsSync }} = await import("node:fs")
        const {{ now }} = Date
        Date.now = () => now() - (existsSync("{stepped}") ? 600_000 : 0)
        return {"{}" if line is V1 else ""}
    }}"""
    source = f"{'server' if line is V1 else 'setup'}: {shift}"
    host = start(line, ONE_SUBAGENT, env={}, **plugin(tmp_path, line, source))

    def step_back(exchange):
        stepped.touch()
        exchange.answer("done")

    first = model.script([line.subagent(model.script())])
    session = host.turn(first)
    # The child is woken by itself. v1 orders a session's messages by the clock, so any session
    # that went on after the step would loop until the clock had caught up.
    host.turn(model.script(step_back), child_of(model, first))
    sidecar.await_empty()
    child = model.script([line.shell(probe.command("child"))])
    host.turn(model.script([line.subagent(child)]))
    assert probe.ended == ["child"]
    if line is V2:
        host.turn(model.script([line.shell(probe.command("again"))]), session)
        assert probe.ended == ["child", "again"]
    sidecar.await_empty()


@pytest.fixture
def proxy():
    """It accepts nothing, so whoever connects to it stays in its backlog."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


def test_nothing_of_ours_goes_through_a_proxy(line, start, model, probe, sidecar, proxy):
    url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
    # The model is reached by a name that is exempt. The host and the sidecar are not.
    model.url = model.url.replace("127.0.0.1", "localhost")
    env = {"HTTP_PROXY": url, "http_proxy": url, "NO_PROXY": "localhost"}
    options = ONE_SUBAGENT | {"precache": {"files": ["missing.md"]}}
    host = start(line, options, env=env)
    first = model.script([line.subagent(model.script([line.shell(probe.command("first"))]))])
    host.begin(first).result(30)
    assert probe.ended == ["first"]
    until(lambda: "leaves out missing.md" in host.server.log.read_text())

    # After a restart no event tells whose child this session is, and it still needs a slot.
    child = child_of(model, first)
    host.server.close()
    host.start()
    woken = host.begin(model.script([line.shell(probe.command("woken", held=True))]), child)
    probe.await_started("woken")
    assert f"subagent …{child[-6:]}" in [lease["label"] for lease in sidecar.listing()["leases"]]
    probe.let_go()
    woken.result()

    heard = b""
    with suppress(BlockingIOError):
        while True:
            with proxy.accept()[0] as connection:
                heard += connection.recv(65536, socket.MSG_DONTWAIT)
    assert b"127.0.0.1:%d" % host.server.port not in heard
    assert not re.search(rb"/session|/tui|/log|opencode-permits|Bearer", heard)
