"""What the pool must hold for a request, and whether it ever can."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sos_exec.core.errors import InputError
from sos_exec.core.resources import Resources
from sos_exec.core.words import counted
from sos_exec.workflow.plan import Plan, Request, Step
from sos_exec.workflow.problems import Problems

if TYPE_CHECKING:
    from sos_exec.runs.driver import Driver

_ONE_SLOT = Resources()


def reserved_for(request: Request) -> Resources:
    resources = request.resources
    if request.launches:
        from sos_exec.systems.mpi.layout import reservation

        return reservation(resources, request.launches)
    if resources.ranks > 1:  # with no launcher they all start where the script does
        return resources._replace(nodes=resources.nodes or 1)
    return resources._replace(nodes=0)


def reserved_in_job(plan: Plan, request: Request) -> Resources:
    """Maestro leaves the hosts to the scheduler, and its studies often call `srun` themselves."""
    need = reserved_for(request)
    if plan.maestro_shape and need.ranks > 1 and not request.launches:
        return request.resources
    return need


def fit_to_pool(
    plan: Plan, requests: list[tuple[Step, Request]], driver: Driver
) -> dict[Resources, Resources]:
    """What to ask for in place of needs that cannot be met as written. Raises InputError if nothing will do.

    This waits for all the hosts, unless each request is for one slot.
    """
    wide = [
        (step, request, need) for step, request in requests if (need := reserved_for(request)) != _ONE_SLOT
    ]
    master = driver.master
    if wide:
        driver.loop.run_until(lambda: master.all_started or driver.stop_reason)
    if not wide or driver.stop_reason:
        return {}
    slots = [capacity.slots for capacity in master.capacities.values() if capacity.slots]
    problems = Problems(plan.path)
    adjusted = {}
    notices = {}
    for step, request, need in wide:
        with problems.at(step.line, f"step '{step.name}': "):
            try:
                master.check_fit(need)
            except InputError:
                if _fits_unevenly(request, need, slots):
                    adjusted[need] = need._replace(nodes=0)
                    notices[step.name] = "has its ranks spread unevenly, as the hosts' slots are"
                elif not request.launches and 0 < max(slots, default=0) < need.ranks * need.cores:
                    cores = min(need.cores, max(slots))
                    adjusted[need] = need._replace(
                        cores=cores, ranks=max(slots) // cores, nodes=1, exclusive=True
                    )
                    notices[step.name] = (
                        f"asks for {need.ranks * need.cores} cores, more than any host has; "
                        f"it gets the largest host, with {counted(max(slots), 'slot')}"
                    )
                else:
                    raise
                master.check_fit(adjusted[need])
    problems.raise_errors()
    for name, notice in notices.items():
        driver.notice(f"step '{name}' {notice}")
    return adjusted


def _fits_unevenly(request: Request, need: Resources, slots: list[int]) -> bool:
    """Slurm may answer `-N2 -n4` with three slots and one, and a step of that very size must run there."""
    room = [count // need.cores for count in slots]
    if len(room) != need.nodes or not all(room) or any(launch.nodes for launch in request.launches):
        return False
    return sum(room) - min(room) < need.ranks <= sum(room)
