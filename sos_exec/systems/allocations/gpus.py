"""What to make of a job's GPUs where its scheduler grants none, or does not say which."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sos_exec.systems.allocation import Allocation

_UNNUMBERED = (
    "The scheduler says how many GPUs the job has, but not which, so tasks get the first on each host. "
    "If other jobs can use those too, set CUDA_VISIBLE_DEVICES in the job script or in --prolog."
)


def settle_gpus(allocation: Allocation, environment: Mapping[str, str]) -> Allocation:
    variables = (f"{vendor}_VISIBLE_DEVICES" for vendor in ("ROCR", "HIP", "CUDA"))
    named = next((environment[name] for name in variables if name in environment), "").replace(" ", "")
    hosts = allocation.hosts
    if any(host.gpus != 0 for host in hosts):
        guessed = any(host.gpus and not allocation.gpu_ids.get(host.name) for host in hosts)
        notices = [_UNNUMBERED] if guessed and not named else []
        return allocation._replace(notices=(*allocation.notices, *notices))
    # A site that does not schedule GPUs has the user name them. Numbers hold on every host, UUIDs on this.
    if re.fullmatch(r"\d+(,\d+)*,?", named):
        ids = tuple(dict.fromkeys(re.findall(r"\d+", named)))
        return allocation._replace(
            hosts=tuple(host._replace(gpus=len(ids)) for host in hosts),
            gpu_ids={host.name: ids for host in hosts},
        )
    if named.startswith(("GPU-", "MIG-")):
        hosts = tuple(host._replace(gpus=None) if host.name == allocation.here else host for host in hosts)
    return allocation._replace(hosts=hosts)
