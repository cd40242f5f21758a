"""What the machine has, read from files as Linux writes them."""

import os

import pytest

from opencode_permits._machine.system import cgroups
from opencode_permits._machine.system import memory as machine

CALM = "some avg10=0.31 avg60=45.00 avg300=0.00 total=1\nfull avg10=0.00 avg60=0 avg300=0 total=1\n"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


V2 = {
    "proc/self/cgroup": "0::/a/b",
    "sys/fs/cgroup/a/b/memory.max": "max",
    "sys/fs/cgroup/a/b/cpu.max": "max 100000",
    "sys/fs/cgroup/a/memory.max": "3000",
    "sys/fs/cgroup/a/memory.current": "2500",
    "sys/fs/cgroup/a/memory.stat": "anon 1800\ninactive_file 700\n",
    "sys/fs/cgroup/a/cpu.max": "50000 100000",
}
V1 = {
    "proc/self/cgroup": "5:cpu,cpuacct:/docker/id\n4:memory:/docker/id",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "3000",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": "2500",
    "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 700\n",
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "50000",
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
    "sys/fs/cgroup/cpu/docker/cpu.cfs_quota_us": "-1",
    "sys/fs/cgroup/cpu/docker/cpu.cfs_period_us": "100000",
}


@pytest.mark.parametrize("files", [V2, V1], ids=["v2", "v1"])
def test_a_cgroup_bounds_memory_and_cores(tmp_path, files):
    assert machine.read(write(tmp_path, files)) == (3000, 1200, 0.5, None, 0)
    assert cgroups.memory(10_000, 900, tmp_path) == (3000, 900)


@pytest.mark.parametrize(
    ("memory", "io", "pressure"),
    [
        (CALM, CALM, None),
        (CALM.replace("0.31", "12.00"), CALM, "memory"),
        (CALM, CALM.replace("0.31", "66.00"), None),
        (CALM, CALM.replace("full avg10=0.00", "full avg10=66.00"), "I/O"),
    ],
)
def test_pressure(tmp_path, memory, io, pressure):
    root = write(tmp_path, {"proc/pressure/memory": memory, "proc/pressure/io": io})
    assert machine.read(root)[2:4] == (len(os.sched_getaffinity(0)), pressure)
