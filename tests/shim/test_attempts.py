from pathlib import Path

from tests.harness.bun import SHIM, run_on_bun

HERE = Path(__file__).parent


def test_a_refused_request_waits_once_and_a_host_that_never_gives_up_does_not_spin(tmp_path):
    outcomes = run_on_bun(HERE / "attempts.js", SHIM, home=tmp_path, line="v1")
    assert {each["message"] for each in outcomes} == {"timed out after 500ms"}
    assert [each["waited"] for each in outcomes] == [True] + [False] * 5 + [True] * 2
    assert [each["pause"] for each in outcomes] == ["1"] * 6 + [None] * 2
