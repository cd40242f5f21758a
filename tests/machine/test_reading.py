"""What the machine has, read from what Linux and macOS print."""

import os

import pytest

from opencode_permits._machine.system import cgroups, macos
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
    assert machine.Gauge(write(tmp_path, files)).read() == (3000, 1200, 0.5, None, 0)
    assert cgroups.memory(10_000, 900, tmp_path) == (3000, 900)


def test_a_containers_cached_files_are_not_in_use(tmp_path):
    stat = {"sys/fs/cgroup/a/memory.stat": "anon 300\ninactive_file 200\nactive_file 2000\n"}
    assert cgroups.memory(10_000, 9000, write(tmp_path, V2 | stat)) == (3000, 2700)


def test_a_container_is_full_where_the_kernel_starts_to_throttle_it(tmp_path):
    root = write(tmp_path, V2 | {"sys/fs/cgroup/a/memory.high": "2600"})
    assert cgroups.memory(10_000, 9000, root) == (2600, 800)


def test_a_container_goes_by_its_own_pressure(tmp_path):
    files = {"proc/pressure/memory": CALM.replace("0.31", "50.00")}
    files["sys/fs/cgroup/a/memory.pressure"] = CALM
    assert machine.Gauge(write(tmp_path, V2 | files)).read().pressure is None


STALLED = CALM.replace("full avg10=0.00", "full avg10=91.00")


@pytest.mark.parametrize(
    ("memory", "io", "kilobytes_moved", "pressure"),
    [
        (CALM, CALM, 0, None),
        (CALM.replace("0.31", "12.00"), CALM, 0, "memory"),
        (CALM, CALM.replace("0.31", "66.00"), 10**8, None),
        (CALM, STALLED, 10**8, "I/O"),
        pytest.param(CALM, STALLED, 40, None, id="an idle terminal that uses io_uring"),
    ],
)
def test_pressure(tmp_path, memory, io, kilobytes_moved, pressure):
    gauge = machine.Gauge(write(tmp_path, {"proc/pressure/memory": memory, "proc/pressure/io": io}))
    for moved in 0, kilobytes_moved:
        write(tmp_path, {"proc/vmstat": f"pgpgin {500 + moved}\npgpgout 900\n"})
        reading = gauge.read()
    assert reading[2:4] == (len(os.sched_getaffinity(0)), pressure)


# The figures of a 24 GB Mac, as posted in pull request 4876 of HMCL-dev/HMCL.
VM_STAT = """Mach Virtual Memory Statistics: (page size of 16384 bytes)
Pages free:                                3857.
Pages active:                            446206.
Pages inactive:                          443760.
Pages speculative:                         1075.
Pages wired down:                        181483.
Pages purgeable:                          17340.
Pages occupied by compressor:            442179.
"""


@pytest.mark.parametrize(("level", "pressure"), [("1", None), ("2", "memory"), ("4", "memory")])
def test_a_mac_has_only_its_unused_pages_free_and_is_read_without_psutil(
    monkeypatch, level, pressure
):
    def fail():
        raise RuntimeError("host_statistics64(HOST_VM_INFO64) syscall failed")

    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr("psutil.virtual_memory", fail)
    monkeypatch.setattr("os.sysconf", {"SC_PHYS_PAGES": 1572864, "SC_PAGE_SIZE": 16384}.get)
    monkeypatch.setattr(macos, "_ask", lambda *argv: VM_STAT if "vm_stat" in argv[0] else level)
    reading = machine.Gauge().read()
    assert (reading.total, reading.free // 10**6, reading.pressure) == (24 << 30, 7635, pressure)
