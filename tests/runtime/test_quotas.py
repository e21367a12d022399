import math

import psutil
import pytest

from medmrf.runtime.memory import free_bytes
from medmrf.runtime.quotas import CORE_VARIABLES, cgroup_free_bytes, granted_cores, scheduler_bytes

VERSION_2 = {
    "proc/self/cgroup": "0::/job/step\n",
    "sys/fs/cgroup/job/cpu.max": "250000 100000\n",
    "sys/fs/cgroup/job/memory.max": "1000\n",
    "sys/fs/cgroup/job/memory.current": "900\n",
    "sys/fs/cgroup/job/memory.stat": "anon 300\nactive_file 100\ninactive_file 500\n",
    "sys/fs/cgroup/job/step/cpu.max": "max 100000\n",
    "sys/fs/cgroup/job/step/memory.max": "max\n",
    "sys/fs/cgroup/job/step/memory.current": "10\n",
}
# Docker names the host's group, but mounts it as the root.
VERSION_1 = {
    "proc/self/cgroup": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/\n",
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "300000\n",
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000\n",
    "sys/fs/cgroup/memory/memory.usage_in_bytes": "900\n",
    "sys/fs/cgroup/memory/memory.stat": "inactive_file 1\ntotal_inactive_file 600\n",
}
UNLIMITED = {
    "proc/self/cgroup": "3:cpu:/\n",
    "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n",
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
}


@pytest.fixture(autouse=True)
def no_scheduler(monkeypatch):
    for name in (*CORE_VARIABLES, "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("files", "cores", "free"),
    [(VERSION_2, 3, 700), (VERSION_1, 3, 700), (UNLIMITED, math.inf, math.inf), ({}, math.inf, math.inf)],
)
def test_the_tightest_cgroup_counts(tmp_path, files, cores, free):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (granted_cores(tmp_path), cgroup_free_bytes(tmp_path)) == (cores, free)


def test_a_schedulers_grant_counts(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "8")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "4")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "0")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    assert (granted_cores(tmp_path), scheduler_bytes()) == (4, 800 * 2**20)
    monkeypatch.delenv("SLURM_MEM_PER_CPU")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", str(psutil.Process().memory_info().rss // 2**20 + 50))
    assert free_bytes() == pytest.approx(50 * 2**20, rel=0.1)
