"""How large a job must be for its tasks."""

from __future__ import annotations

import math
from collections.abc import Mapping

from sos_exec.core.errors import InputError
from sos_exec.core.resources import Resources
from sos_exec.runs.options import Options
from sos_exec.systems.batch.system import Job

_MARGIN = 60.0  # seconds for starting and stopping


def with_room(job: Job, needs: Resources, options: Options, tasks: int | None = None) -> tuple[Job, int]:
    """The job for this many tasks, or for any number, and how many of them run at once."""
    job = job._replace(exclusive=needs.exclusive, memory=needs.memory, gpus=needs.gpus)
    is_spread = needs.ranks > 1 or needs.nodes > 1
    if not (options.nodes or options.cores_per_node) or (is_spread and tasks):
        return job._replace(nodes=needs.nodes, ranks=needs.ranks, cores=needs.cores), 1
    nodes = options.nodes or max(needs.nodes, 1)
    cores = options.cores_per_node or needs.cores * math.ceil(needs.ranks / (needs.nodes or nodes))
    if cores < needs.cores:
        raise InputError(f"{job.name} needs {needs.cores} cores, so --cores-per-node cannot be {cores}")
    on_each = 1 if is_spread else min(cores // needs.cores, math.ceil((tasks or cores * nodes) / nodes))
    job = job._replace(memory=needs.memory * on_each, gpus=needs.gpus * on_each)
    return job._replace(nodes=nodes, ranks=nodes * cores, cores=1), nodes * on_each


def with_room_for_all(job: Job, needs: Mapping[Resources, int], options: Options) -> Job:
    """One job in which any task of a study fits. `needs` says how many tasks ask for what."""
    widest = options.cores_per_node
    jobs = [with_room(job, need, options, count)[0] for need, count in needs.items()] or [job]
    job = job._replace(
        memory=max(each.memory for each in jobs),
        gpus=max(each.gpus for each in jobs),
        exclusive=any(each.exclusive for each in jobs),
    )
    nodes = options.nodes or max(each.nodes for each in jobs)
    if not (nodes or widest):
        cores = max(each.cores for each in jobs)
        return job._replace(
            ranks=math.ceil(max(each.ranks * each.cores for each in jobs) / cores), cores=cores
        )
    if widest:
        needed = max(math.ceil(each.ranks / max(widest // each.cores, 1)) for each in jobs)
        nodes = options.nodes or max(nodes, needed)
    per_node = max(each.cores * math.ceil(each.ranks / (each.nodes or nodes)) for each in jobs)
    if max(each.nodes for each in jobs) > nodes or per_node > (widest or per_node):
        raise InputError(
            f"the study's widest steps need {max(nodes, *(each.nodes for each in jobs))} nodes "
            f"of {per_node} cores; raise --nodes or --cores-per-node"
        )
    return job._replace(nodes=nodes, ranks=nodes * (widest or per_node), cores=1)


def walltime_for(
    rounds: int, walltime: float | None, timeout: float | None, options: Options
) -> float | None:
    """For tasks that each have this walltime or timeout, and run in so many rounds."""
    if walltime:
        return walltime if rounds == 1 else walltime * rounds + _MARGIN
    return options.walltime or (timeout and timeout * rounds + _MARGIN)
