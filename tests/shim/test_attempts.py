import json
import subprocess
from pathlib import Path

from tests.harness.binaries import opencode

HERE = Path(__file__).parent


def test_a_refused_request_waits_once_and_a_host_that_never_gives_up_does_not_spin(tmp_path):
    argv = [opencode("v1"), HERE / "attempts.js", HERE.parents[1] / "plugin-js"]
    outcomes = json.loads(subprocess.check_output(argv, env={"BUN_BE_BUN": "1", "HOME": tmp_path}))
    assert {each["message"] for each in outcomes} == {"timed out after 500ms"}
    assert [each["waited"] for each in outcomes] == [True] + [False] * 5 + [True] * 2
    assert [each["pause"] for each in outcomes] == ["1"] * 6 + [None] * 2
