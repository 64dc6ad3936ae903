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


def fit_to_pool(
    plan: Plan, requests: list[tuple[Step, Request]], driver: Driver
) -> dict[Resources, Resources]:
    """What to ask for in place of needs that exceed every host. Raises InputError for the rest.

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
    largest = max((capacity.slots for capacity in master.capacities.values()), default=0)
    problems = Problems(plan.path)
    shrunk = {}
    notices = {}
    for step, request, need in wide:
        with problems.at(step.line, f"step '{step.name}': "):
            try:
                master.check_fit(need)
            except InputError:
                if request.launches or not 0 < largest < need.ranks * need.cores:
                    raise
                cores = min(need.cores, largest)
                ranks = largest // cores
                shrunk[need] = need._replace(cores=cores, ranks=ranks, nodes=1, exclusive=True)
                master.check_fit(shrunk[need])
                notices[step.name] = (
                    f"step '{step.name}' asks for {need.ranks * need.cores} cores, more than any host has; "
                    f"it gets the largest host, with {counted(largest, 'slot')}"
                )
    problems.raise_errors()
    for notice in notices.values():
        driver.notice(notice)
    return shrunk
