from pathlib import Path

from tests.harness.bun import SHIM, run_on_bun

HERE = Path(__file__).parent


def test_a_root_keeps_its_block_among_many_sessions_that_cost_no_block_each(tmp_path):
    result = run_on_bun(HERE / "crowd.js", SHIM, home=tmp_path)
    assert result["first"].endswith("=== version-1- file\nedit 1")
    assert result["last"] == result["first"]
    assert result["bytes"] < len(result["first"]) / 10
