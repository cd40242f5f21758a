"""The short form of scripts/soak."""

import pytest

from tests.soak.run import faults, soak

pytestmark = pytest.mark.slow


def test_cancels_disconnects_and_kills_break_no_promise(sidecar):
    report = soak(sidecar, 3000, kills=2)
    assert faults(report) == [], report
    assert report["kills"] == 2
    assert min(report["cancelled"], report["disconnects"]) > 0


def test_control_the_observer_catches_an_over_grant(sidecar):
    assert "over" in faults(soak(sidecar, 1000, kills=0, fault="over-grants"))


def test_control_the_observer_catches_a_leak(sidecar):
    assert faults(soak(sidecar, 1000, kills=0, fault="leaks", stuck_ms=3000)) == ["stuck", "leaked"]
