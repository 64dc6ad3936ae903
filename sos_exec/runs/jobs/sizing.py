"""How large a job must be for its tasks."""

from __future__ import annotations

import math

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


def walltime_for(
    rounds: int, walltime: float | None, timeout: float | None, options: Options
) -> float | None:
    """For tasks that each have this walltime or timeout, and run in so many rounds."""
    if walltime:
        return walltime if rounds == 1 else walltime * rounds + _MARGIN
    return options.walltime or (timeout and timeout * rounds + _MARGIN)
