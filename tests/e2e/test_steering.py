"""The command line's verbs against the real hosts."""

import re

from tests.harness.wait import until


def test_a_paused_agent_goes_step_by_step_and_its_leftover_is_stopped(
    line, start, model, probe, sidecar
):
    host = start(line, {"auto": True})
    host.turn(model.script([line.shell("true")]))
    sidecar.cli("pause")
    server = f"nohup {probe.hog('server', 60, 0, 'held', 'rate=200')} >/dev/null 2>&1 &"
    prompt = model.script([line.shell(server)], [line.shell("echo light")])
    turn = host.begin(prompt)

    def waiter(tool):
        rows = until(lambda: [row for row in sidecar.listing()["waiting"] if tool(row)])
        assert "`opencode-permits resume`" in rows[0]["reason"]
        return rows[0]["key"]

    def next_request():
        return waiter(lambda row: row["label"].startswith("primary"))

    sidecar.cli("allow", next_request())
    command = waiter(lambda row: row["tool"] != "model request")
    assert probe.started == []
    sidecar.cli("allow", command)
    probe.await_started("server")
    process = until(lambda: probe.growth("server")[1])
    [left] = until(lambda: sidecar.listing().get("leftovers"))
    assert re.search(rf"Left running.*\n.*pid {left['pid']}", sidecar.cli("status").stdout)
    sidecar.cli("kill", left["pid"])
    until(lambda: not process.is_running() or process.status() == "zombie", timeout=10)

    sidecar.cli("allow", next_request())
    next_request()  # The light command between the two has not waited.
    sidecar.cli("resume")
    turn.result()
    assert re.search(r"(?s)light.*was stopped by the user", model.results(prompt)[1])
