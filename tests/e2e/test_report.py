"""What `report` says of a real turn."""

import json

from tests.history.records import columns

OPTIONS = {
    "tool": {"concurrency": 8},
    "pools": {"builds": {"concurrency": 1, "commands": ["sleep *"]}},
}


def test_it_names_the_pool_project_and_session_and_keeps_no_command(line, start, model, sidecar):
    host = start(line, OPTIONS)
    # They differ, because v1 asks the user before a third call that is the same.
    prompt = model.script([host.shell(f"sleep 1 && echo SECRET {n}") for n in range(3)])
    host.turn(prompt)
    sidecar.cli("stop")
    found = json.loads(sidecar.cli("report", "--json").stdout)
    assert columns(found["pools"], "pool", "waits", "limit") == [("builds", 2, 1)]
    assert found["waitedMs"] > 2000
    [session] = found["sessions"]
    assert session["session"].startswith("ses_")
    assert session["project"] == found["projects"][0]["project"] == str(host.project)
    stored = (sidecar.home / "store.sqlite").read_bytes()
    assert [text for text in ("SECRET", "sleep", prompt) if text.encode() in stored] == []
