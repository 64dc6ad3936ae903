"""IBM's jsrun, which deals in resource sets: equal bundles of ranks, cores and GPUs within a host."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping

from sos_exec.core.errors import InputError
from sos_exec.systems.mpi import TOOLS
from sos_exec.systems.mpi.layout import Layout
from sos_exec.systems.mpi.recipe import Parameter, Recipe, Values


class Jsrun(Recipe):
    """Given any parameter, jsrun picks the hosts and cores itself, and keeps its steps apart."""

    program = "jsrun"
    parameters: Mapping[str, Parameter] = {
        "tasks per rs": Parameter("integer", minimum=1),
        "rs per node": Parameter("integer", minimum=1),
        "cpus per rs": Parameter("integer", minimum=1),
        "bind": Parameter("text"),
        "bind gpus": Parameter("text"),
    }

    def words(self, layout: Layout, values: Values) -> list[str]:
        if layout.shares and values.keys().isdisjoint(self.parameters):
            return [os.path.join(TOOLS, "on-hosts"), layout.host_ranks, self.program]
        per_host = layout.ranks_per_host
        ranks_per_set = values.get("tasks per rs") or _smallest_set(layout, values.get("rs per node"))
        sets, left_over = divmod(layout.ranks, ranks_per_set)
        if left_over:
            raise InputError(
                f"jsrun: {layout.ranks} ranks do not fill sets of {ranks_per_set}; change 'tasks per rs'"
            )
        even = per_host and not per_host % ranks_per_set
        sets_per_host = values.get("rs per node") or (
            per_host // ranks_per_set if per_host and even else None
        )
        if sets_per_host and sets % sets_per_host:
            raise InputError(
                f"jsrun: {sets} resource sets are no multiple of {sets_per_host}; change 'rs per node'"
            )
        cores = values.get("cpus per rs", ranks_per_set * layout.cores)
        # By default a rank is bound to one core, however many threads it has.
        bind = values.get("bind", "rs" if ranks_per_set == 1 else f"packed:{max(cores // ranks_per_set, 1)}")
        options = {
            "--nrs": sets,
            "--tasks_per_rs": ranks_per_set,
            "--cpu_per_rs": cores,
            "--gpu_per_rs": math.ceil(layout.gpus / (sets_per_host or sets)),
            "--rs_per_host": sets_per_host,
            "--bind": bind,
            "-B": values.get("bind gpus"),
        }
        return [self.program, *(str(word) for option in options.items() if option[1] for word in option)]


def _smallest_set(layout: Layout, sets_per_host: int | None) -> int:
    """Ranks in a set. A GPU belongs to one set, so ranks that share GPUs share a set."""
    per_host = layout.ranks_per_host or (None if layout.nodes else layout.ranks)
    if sets_per_host and layout.nodes and per_host and not per_host % sets_per_host:
        return per_host // sets_per_host
    return per_host // math.gcd(per_host, layout.gpus) if per_host and layout.gpus else 1
