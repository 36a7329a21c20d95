"""The cores and memory that this process may use, within the limits of its container or cluster job."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_CONTROL_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


@cache
def available_cores() -> int:
    """Return the minimum of the CPU affinity and the cgroup v1 and v2 quotas."""
    quotas = [*_read_cgroup_limits("cpu.max"), *_read_cgroup_limits("cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([os.process_cpu_count() or 1, *(math.ceil(quota / period) for quota, period in quotas)])


@cache
def memory_limit() -> int:
    """Return the minimum, in bytes, of the physical memory, the cgroup limits and `ulimit -v`."""
    if sys.platform == "win32":
        import psutil

        return psutil.virtual_memory().total
    import resource

    limits = [
        os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        resource.getrlimit(resource.RLIMIT_AS)[0],
    ]
    limits += [
        limit for name in ("memory.max", "memory.limit_in_bytes") for (limit,) in _read_cgroup_limits(name)
    ]
    return min(limit for limit in limits if limit > 0)


def _read_cgroup_limits(*file_names: str) -> Iterator[list[int]]:
    """Yield the numbers in one controller's files, for each cgroup of this process that sets a limit."""
    for directory in _list_cgroup_directories(file_names[0].partition(".")[0]):
        with suppress(OSError, ValueError):  # the file is absent, or contains "max"
            numbers = [int(word) for name in file_names for word in (directory / name).read_bytes().split()]
            if min(numbers) > 0:  # cgroup v1 writes -1 for no limit
                yield numbers


def _list_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield this process's cgroups and their parents. In a container only the root may be mounted."""
    memberships = []
    with suppress(OSError):
        memberships = [line.split(":", 2) for line in _MEMBERSHIP.read_text().splitlines()]
    for _, controllers, group in memberships:
        if not controllers or controller in controllers.split(","):
            relative_path = Path(group.lstrip("/"))
            # A v1 hierarchy such as `cpu,cpuacct` is also linked under each controller's name.
            root = _CONTROL_GROUPS / controller if controllers else _CONTROL_GROUPS
            yield from (root / path for path in (relative_path, *relative_path.parents))
