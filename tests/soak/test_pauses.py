import pytest

from tests.soak import pauses

pytestmark = pytest.mark.slow


def test_nothing_is_left_paused(tmp_path):
    counts = pauses.soak(tmp_path, rounds=6, seed=1)
    assert counts["paused"]
    assert not counts["left paused"]


def test_control_with_the_watchdog_and_the_sidecar_both_gone_something_is(tmp_path, monkeypatch):
    monkeypatch.setattr(pauses, "PATIENCE", 3)
    assert pauses.soak(tmp_path, rounds=2, seed=1, cleans_up=False)["left paused"]
