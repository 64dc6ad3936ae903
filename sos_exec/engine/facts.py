"""What this process may use of its host, and how a task is held to its own GPUs."""

from __future__ import annotations

import os
import sys

from sos_exec.hosts.limits import read_kernel_file, usable_cores, usable_memory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import NamedTuple as Record
else:  # an agent starts without `typing`
    from types import SimpleNamespace as Record


class Facts(Record):
    """Plain values only: they travel as a dict."""

    cores: int
    memory: int  # bytes
    gpus: tuple[str, ...]
    python: tuple[int, int]


def gather_facts(environment: Mapping[str, str], root: str = "") -> Facts:
    """`root` is where /proc, /sys and /dev are found."""
    return Facts(
        cores=usable_cores(root),
        memory=usable_memory(root),
        gpus=_gpus(environment, root),
        python=sys.version_info[:2],
    )


def gpu_variables(gpus: Sequence[str], environment: Mapping[str, str]) -> dict[str, str]:
    """Variables that show a task these GPUs and no others, given its host's environment."""
    variables = dict.fromkeys(("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"), ",".join(gpus))
    # HIP and OpenCL count within what ROCR_VISIBLE_DEVICES has left, and HIP would
    # otherwise read CUDA_VISIBLE_DEVICES as such a count.
    renumbered = ",".join(map(str, range(len(gpus))))
    if "HIP_VISIBLE_DEVICES" in environment or os.path.exists("/dev/kfd"):
        variables["HIP_VISIBLE_DEVICES"] = renumbered
    if "GPU_DEVICE_ORDINAL" in environment:
        variables["GPU_DEVICE_ORDINAL"] = renumbered
    return variables


def _gpus(environment: Mapping[str, str], root: str) -> tuple[str, ...]:
    for name in ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"):
        if name in environment:
            return _visible(environment[name])
    return tuple(map(str, range(_count_nvidia(root) or _count_amd(root))))


def _visible(value: str) -> tuple[str, ...]:
    """Indices and UUIDs, up to the first word that is neither ("-1", "NoDevFiles"), as CUDA reads them."""
    gpus: list[str] = []
    for word in map(str.strip, value.split(",")):
        if not (word.isdigit() or word.startswith(("GPU-", "MIG-"))):
            break
        gpus.append(word)
    return tuple(dict.fromkeys(gpus))


def _count_nvidia(root: str) -> int:
    # CUDA numbers the devices that it may open from 0, and access() heeds a device cgroup.
    devices = [name for name in _list(f"{root}/dev") if name.startswith("nvidia") and name[6:].isdigit()]
    return sum(os.access(f"{root}/dev/{name}", os.R_OK | os.W_OK) for name in devices)


def _count_amd(root: str) -> int:
    # Processors are listed too, with id 0; a GPU that a cgroup hides cannot be read.
    nodes = f"{root}/sys/class/kfd/kfd/topology/nodes"
    return sum(read_kernel_file(f"{nodes}/{node}/gpu_id").strip() not in ("", "0") for node in _list(nodes))


def _list(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []
