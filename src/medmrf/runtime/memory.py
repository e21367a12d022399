"""How much memory this process may still take. All planning asks here."""

from medmrf.runtime.quotas import cgroup_free_bytes, scheduler_bytes


def free_bytes() -> int:
    """Return the least that the machine, a container, a scheduler and `ulimit` leave."""
    import psutil

    process = psutil.Process()
    held = process.memory_info()
    free = [psutil.virtual_memory().available, cgroup_free_bytes(), scheduler_bytes() - held.rss]
    if hasattr(process, "rlimit"):
        # Grid Engine limits the address space, and PBS and LSF the resident set.
        for kind, used in (psutil.RLIMIT_AS, held.vms), (psutil.RLIMIT_RSS, held.rss):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                free.append(limit - used)
    return max(0, int(min(free)))
