"""Which options let work go on when there is no sidecar."""

import pytest

from tests.harness.options import BARE
from tests.harness.sidecar import patience

AUTO = BARE | {"pools": {}}
NO_NUMBER = {
    "machine": {"memory": "auto", "reserve": "2GB"},
    "models": {"a": {"concurrency": "adaptive", "outputReserve": 100}, "b": {"tokens": 0}},
    "turn": {"concurrency": 2},
}
CASES = {
    "auto": (AUTO, None, True),
    "auto, with no number for a limit": (AUTO | NO_NUMBER, None, True),
    "auto, told to fail": (AUTO, "fail", False),
    "auto and a pool": (BARE, None, False),
    "auto and a size": (AUTO | {"machine": {"memory": "8GB"}}, None, False),
    "auto and a quota": (AUTO | {"models": {"*": {"requestsPerMinute": 9}}}, None, False),
    "auto and a shared scope": (AUTO | {"subagent": {"scope": "shared"}}, None, False),
    "no auto": ({"auto": False, "pools": {}}, None, True),
    "no auto, and a pool": ({"auto": False}, None, False),
}


@pytest.mark.parametrize("start", ["ts"], indirect=True)
def test_only_work_with_no_limit_of_ones_own_goes_without(start, sidecar):
    sidecar.command = sidecar.folder / "missing"
    links = {
        name: start(options=options, on_unavailable=given, env=patience(0.4))
        for name, (options, given, _) in CASES.items()
    }
    for link in links.values():
        link.begin("a")
    went_on = {name: link.outcome("a") == "started" for name, link in links.items()}
    assert went_on == {name: expected for name, (*_, expected) in CASES.items()}
    assert links["auto"].notices[-1].startswith("running without limits: no sidecar")
