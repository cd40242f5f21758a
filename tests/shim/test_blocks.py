import json
import subprocess
from pathlib import Path

from tests.harness.binaries import opencode

HERE = Path(__file__).parent


def test_a_root_keeps_its_block_among_many_sessions_that_cost_no_block_each(tmp_path):
    argv = [opencode("v2"), HERE / "crowd.js", HERE.parents[1] / "plugin-js"]
    result = json.loads(subprocess.check_output(argv, env={"BUN_BE_BUN": "1", "HOME": tmp_path}))
    assert result["first"].endswith("=== version-1- file\nedit 1")
    assert result["last"] == result["first"]
    assert result["bytes"] < len(result["first"]) / 10
