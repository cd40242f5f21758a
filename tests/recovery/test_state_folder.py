"""A state folder that cannot be used costs one outage, which names the cause."""

import shlex
import subprocess
import sys
import time
from itertools import count
from pathlib import Path

import pytest

from tests.harness.sidecar import patience
from tests.harness.slow_start import SlowStart
from tests.harness.wait import until

# How to break the folder, how to mend it, and what the message must say.
FAULTS = {
    "full": ("cat /dev/zero > filler || true", "rm filler", "No space left on device"),
    "room for one file": (
        "cat /dev/zero > filler; truncate -s -4096 filler",
        "rm filler",
        "No space left on device",
    ),
    "read-only": ("mount -o remount,ro .", "mount -o remount,rw .", "Read-only file system"),
    "empty overrides": ("touch overrides.json", "rm overrides.json", "overrides.json"),
    "a folder for a file": ("mkdir sidecar.json", "rmdir sidecar.json", "sidecar.json: Is a dir"),
}


class SmallDisk:
    """A file system of 1 MB on the state folder, which only processes started `inside` see."""

    def __init__(self, sidecar):
        sidecar.home.mkdir()
        self._home = shlex.quote(str(sidecar.home))
        script = f"mount -t tmpfs -o size=1m tmpfs {self._home} && echo mounted && exec cat"
        argv = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
        self.keeper = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.inside = ["nsenter", f"--target={self.keeper.pid}", "--user", "--mount"]
        self.inside += ["--preserve-credentials"]
        self.folder = Path(f"/proc/{self.keeper.pid}/root{sidecar.home}")

    def do(self, script):
        subprocess.run([*self.inside, "sh", "-c", f"cd {self._home} && {script}"], check=True)


@pytest.fixture
def disk(sidecar):
    if sys.platform != "linux":
        pytest.skip("only Linux has mount namespaces")
    disk = SmallDisk(sidecar)
    with disk.keeper:
        if not disk.keeper.stdout.readline():
            pytest.skip("mount namespaces are not permitted here")
        yield disk


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.slow
def test_the_cause_is_named_and_limits_return_once_it_is_mended(start, sidecar, disk, fault):
    spoil, mend, cause = FAULTS[fault]
    disk.do(spoil)
    link = start(env=patience(3), inside=disk.inside)
    link.begin("a")
    assert cause in link.outcome("a")
    disk.do(mend)
    sidecar.home = disk.folder
    # Work that begins before the link has found the new sidecar still fails.
    names = map(str, count())
    until(lambda: link.begin(name := next(names)) or link.outcome(name) == "started")
    link.begin("b")
    sidecar.await_counts(waiting=1)
    assert len(link.started) == 1


@pytest.mark.parametrize("start", ["ts"], indirect=True)
@pytest.mark.slow
def test_under_allow_later_work_does_not_wait_for_later_starts(start, sidecar, disk):
    slow = SlowStart(sidecar)
    slow.let_go()
    disk.do(FAULTS["full"][0])
    link = start(env=patience(3), on_unavailable="allow", inside=disk.inside)
    link.begin("a")
    assert link.outcome("a") == "started"
    assert "No space left on device" in link.notices[-1]

    # The next start does not end, so work that waited for it would never begin.
    slow.hold()
    tried = len(slow.pids)
    until(lambda: len(slow.pids) > tried)
    link.begin("b")
    assert link.outcome("b") == "started"

    disk.do(FAULTS["full"][1])
    slow.let_go()
    sidecar.home = disk.folder
    until(lambda: (listing := sidecar.listing()) and listing["leases"])
    link.begin("c")
    pools = sidecar.await_counts(waiting=1)["pools"]
    assert [pool["used"] for pool in pools if pool["name"] == "p"] == [2]


@pytest.mark.parametrize("start", ["ts"], indirect=True)
@pytest.mark.slow
def test_after_a_rest_the_same_outage_is_not_waited_for_again(start, sidecar):
    slow = SlowStart(sidecar)
    slow.let_go()
    sidecar.home.touch()
    link = start(env=patience(3), on_unavailable="allow")
    link.begin("a")
    link.outcome("a")
    link.end("a")
    time.sleep(19)  # This is the rest. The link stops dialling after six times its patience.
    tried = len(slow.pids)
    link.begin("b")
    # The whole of its patience would have had room for a second start.
    assert (link.outcome("b"), len(slow.pids)) == ("started", tried + 1)
