"""The cores and memory that this process may use, by its affinity and its cgroups.

`root` is where /proc and /sys are found.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def usable_cores(root: str = "") -> int:
    cores = len(os.sched_getaffinity(0))
    for group in _cgroups("cpu", root):
        limit = read_kernel_file(f"{group}/cpu.max") or read_kernel_file(f"{group}/cpu.cfs_quota_us")
        quota, _, period = limit.strip().partition(" ")
        if quota.isdigit():
            period = period or read_kernel_file(f"{group}/cpu.cfs_period_us")
            cores = min(cores, -(-int(quota) // int(period)))
    return cores


def usable_memory(root: str = "") -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for group in _cgroups("memory", root):
        limit = read_kernel_file(f"{group}/memory.max") or read_kernel_file(f"{group}/memory.limit_in_bytes")
        if limit.strip().isdigit():
            memory = min(memory, int(limit))
    return memory


def read_kernel_file(path: str) -> str:
    """Empty if this kernel has no such file, or hides it."""
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def _cgroups(controller: str, root: str) -> Iterator[str]:
    """This process's cgroup directories, version 1 or 2, and those above: each may set a limit."""
    for line in read_kernel_file(f"{root}/proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top = f"{root}/sys/fs/cgroup/{controllers}"
            while path.strip("/"):
                yield top + path
                path = os.path.dirname(path)
            yield top
