import sys

import pytest

from simlease.system.machine import cores, memory_bytes, memory_reading

VERSION_2 = {
    "proc/self/cgroup": "0::/jobs/one\n",
    "sys/fs/cgroup/jobs/cpu.max": "50000 100000\n",
    "sys/fs/cgroup/jobs/memory.max": "1048576\n",
    "sys/fs/cgroup/jobs/one/cpu.max": "max 100000\n",
    "sys/fs/cgroup/jobs/one/memory.max": "max\n",
}
VERSION_1_IN_A_CONTAINER = {
    "proc/self/cgroup": "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n",
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "100000\n",
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "1048576\n",
}


@pytest.mark.parametrize("files", [VERSION_2, VERSION_1_IN_A_CONTAINER])
def test_the_tightest_cgroup_limit_counts(tmp_path, files):
    assert memory_bytes(root=tmp_path) > 1 << 20
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (cores(root=tmp_path), memory_bytes(root=tmp_path)) == (1, 1 << 20)


MEMINFO = {"proc/meminfo": "MemTotal: 1000 kB\nMemFree: 10 kB\nMemAvailable: 400 kB\n"}
NEARLY_FULL_CGROUP = {
    "proc/self/cgroup": "0::/job\n",
    "sys/fs/cgroup/job/memory.max": "1000\n",
    "sys/fs/cgroup/job/memory.current": "990\n",
    "sys/fs/cgroup/job/memory.stat": "anon 750\nactive_file 40\ninactive_file 200\n",
}


@pytest.mark.skipif(sys.platform != "linux", reason="macOS gives a level instead.")
@pytest.mark.parametrize(
    ("files", "percent"), [({}, None), (MEMINFO, 40), (MEMINFO | NEARLY_FULL_CGROUP, 25)]
)
def test_available_memory_is_the_least_of_the_machine_and_its_cgroups(tmp_path, files, percent):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory_reading(root=tmp_path) == (percent, "normal")
