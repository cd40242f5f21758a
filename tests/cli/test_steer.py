import json
import re
import resource

from tests.harness.sidecar import EMPTY

HOSTILE = "[red]x[/red] \x1b]0;title\x07\u202e" + "long " * 100


def test_status_without_a_sidecar_starts_none(sidecar):
    assert sidecar.cli("status").stdout == "Nothing is held or waiting.\n"
    assert (json.loads(sidecar.cli("status", "--json").stdout), sidecar.endpoint) == (EMPTY, None)


def test_status_shows_each_entrys_tool_session_project_age_expiry_and_pool(running):
    shim = running.connect()
    shim.call("_host.attach", project="/app", options={"tool": {"concurrency": 1}}, ancestors=[])
    for tool in ("shell", "read"):
        fact = {"kind": "call", "lineage": ["ses_1"], "tool": tool}
        shim.send("_host.begin", id=tool, ticket=0, held=False, fact=fact)
    running.await_counts(1, 1)
    text = re.sub(
        r"\b[\d.]+m?s\b",
        "T",
        re.sub(r"(?m)^  [0-9a-f]{4} ", "  KEY ", running.cli("status").stdout),
    )
    assert text.splitlines() == [
        "Pools",
        "  step:ses_1: 1 of 1 in use, 1 waiting",
        "",
        "Leases",
        "  KEY  shell  age T, expires in T, in step:ses_1",
        "        session ses_1, project /app",
        "",
        "Waiting",
        "  KEY  read  age T, waits for step:ses_1",
        "        session ses_1, project /app",
    ]


def test_top_fits_80_by_24_and_shows_labels_as_text(running):
    client = running.connect()
    client.hold("lapses", "other", ttlMs=1)
    client.hold("a", "builds", 2, label=HOSTILE)
    for n in range(40):
        client.ask(n, "builds", 2, weight=2)
    frame = running.cli("top", env={"COLUMNS": "80", "LINES": "24"}).stdout
    lines = frame.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert all(line.isprintable() for line in lines + running.cli("status").stdout.splitlines())
    for text in ("[#####.....]", "1/2", "[red]x[/red] \\x1b]0;", "TTL passed", "more"):
        assert text in frame


def test_limit_reset_and_revoke(running):
    client = running.connect()
    key = client.hold("a")["key"]
    second, third = client.ask("b"), client.ask("c")
    running.cli("limit", "p", 2)
    assert "result" in client.answer(second)
    running.cli("revoke", key)
    assert "result" in client.answer(third)
    running.cli("limit", "p", "--reset")
    assert "p: 2 of 1 in use" in running.cli("status").stdout
    assert "no lease or waiter has that key" in running.cli("revoke", key, check=False).stderr
    assert "Nothing uses that pool" in running.cli("limit", "typo", 1).stderr


def test_a_limit_that_cannot_be_stored_names_the_cause_and_changes_nothing(running):
    running.cli("limit", "p", 1)
    # As on a full disk, the file can be created and not written.
    running.process.rlimit(resource.RLIMIT_FSIZE, (0, 0))
    said = running.cli("limit", "p", 2, check=False).stderr
    assert f"cannot write {running.home / 'overrides.json'} (File too large)" in said
    assert running.listing()["pools"][0]["limit"] == 1
    assert json.loads((running.home / "overrides.json").read_text())["limits"] == {"p": 1}


def test_rpc_prints_the_answer_or_the_error(sidecar):
    assert json.loads(sidecar.cli("rpc", "lease.renew", '{"ids": ["a"]}').stdout) == {"lost": ["a"]}
    assert "(code -32601)" in sidecar.cli("rpc", "nothing", check=False).stderr
    assert "not JSON" in sidecar.cli("rpc", "lease.renew", "{ids}", check=False).stderr
