"""The cores and memory that a container or a cluster's scheduler grants, which the machine's totals hide."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

# The cores of one task under Slurm, Grid Engine, PBS Pro, Torque and LSF. Slurm's last is the whole job's.
CORE_VARIABLES = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NSLOTS",
    "NCPUS",
    "PBS_NUM_PPN",
    "LSB_DJOB_NUMPROC",
)
MEBIBYTE = 2**20


def granted_cores(root: Path = Path("/")) -> float:
    """Return the fewest cores that a cgroup or a scheduler allows, or infinity."""
    limits = [_variable(name) for name in CORE_VARIABLES]
    for group in _groups(root, "cpu"):
        words = _words(group / "cpu.max") or [
            *_words(group / "cpu.cfs_quota_us"),
            *_words(group / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and words[0].isdecimal():
            limits.append(math.ceil(int(words[0]) / int(words[1])))
    return min(limits)


def cgroup_free_bytes(root: Path = Path("/")) -> float:
    """Return the memory left under the tightest cgroup limit, or infinity."""
    free = math.inf
    for group in _groups(root, "memory"):
        limit = min(_number(group / name) for name in ("memory.max", "memory.high", "memory.limit_in_bytes"))
        used = min(_number(group / name) for name in ("memory.current", "memory.usage_in_bytes"))
        words = _words(group / "memory.stat")
        stat = dict(zip(words[::2], map(int, words[1::2]), strict=True))
        # Cached files count as used, but the kernel drops them before it kills anything.
        cached = sum(stat.get(f"total_{n}", stat.get(n, 0)) for n in ("active_file", "inactive_file"))
        free = min(free, limit - (max(0, used - cached) if math.isfinite(used) else 0))
    return free


def scheduler_bytes() -> float:
    """Return the memory that Slurm grants, which it may enforce without a cgroup, or infinity."""
    cores = next(filter(math.isfinite, map(_variable, CORE_VARIABLES[1::-1])), 1)
    return MEBIBYTE * min(_variable("SLURM_MEM_PER_NODE"), cores * _variable("SLURM_MEM_PER_CPU"))


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """Yield this process's cgroup and those above it. A container may show only the topmost."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controller in controllers.split(",") or not controllers:
            mount, own = root / "sys/fs/cgroup" / (controller if controllers else ""), Path(name.lstrip("/"))
            yield from (mount / group for group in (own, *own.parents))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def _number(path: Path) -> float:
    text = "".join(_words(path))
    return int(text) if text.isdecimal() else math.inf


def _variable(name: str) -> float:
    """Schedulers write 0 for no limit."""
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() and int(text) else math.inf
