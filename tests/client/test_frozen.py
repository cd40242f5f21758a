"""A Python client that freezes, against a real sidecar."""

import sys

import psutil

from tests.harness.freeze import freeze

TEN_THREADS = """import threading, opencode_permits as permits
def hold():
    with permits.pool("p", limit=1, ttl=2): threading.Event().wait()
for _ in range(10): threading.Thread(target=hold).start()"""


def test_its_waiters_do_not_each_waste_a_ttl_and_none_is_dropped(running):
    frozen = psutil.Popen([sys.executable, "-c", TEN_THREADS], env=running.env)
    running.await_counts(1, 9)
    freeze(frozen)
    other = running.connect()
    other.hold("next")
    assert len(other.call("lease.stats")["reclaims"]) == 1
    running.await_counts(1, 9)
