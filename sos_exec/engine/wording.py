"""Resources in words, for messages."""

from __future__ import annotations

from collections.abc import Sequence

from sos_exec.core.resources import Capacity, Resources
from sos_exec.core.units import format_size
from sos_exec.core.words import counted


def describe_need(need: Resources) -> str:
    cores = counted(need.cores, "core")
    parts = [f"{need.ranks} ranks of {cores}" if need.ranks > 1 else cores]
    if need.nodes > 1:
        parts[0] += f" on {need.nodes} hosts"
    if need.memory:
        parts.append(f"{format_size(need.memory)} of memory")
    if need.gpus:
        parts.append(counted(need.gpus, "GPU"))
    return " and ".join(parts)


def describe_hosts(capacities: Sequence[Capacity]) -> str:
    slots = counted(max(capacity.slots for capacity in capacities), "slot")
    memory = format_size(max(capacity.memory for capacity in capacities))
    gpus = counted(max(len(capacity.gpus) for capacity in capacities), "GPU")
    most = "at most " if len(set(capacities)) > 1 else ""
    return f"{counted(len(capacities), 'host')} with {most}{slots}, {memory} and {gpus}"
