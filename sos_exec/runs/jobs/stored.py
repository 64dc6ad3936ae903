"""`submit`: a whole stored run as one job, whose script holds `execute ID`."""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from sos_exec.core.errors import InputError, SosExecError
from sos_exec.core.resources import Resources
from sos_exec.runs.jobs.routing import addressed, user_name
from sos_exec.runs.jobs.sent import SentJob, job_numbers, new_spool, script_for, spool_of
from sos_exec.runs.jobs.sizing import with_room, with_room_for_all
from sos_exec.runs.jobs.task import program_of
from sos_exec.runs.store import Run, command_text
from sos_exec.systems.batch.catalog import Catalog, Site
from sos_exec.systems.batch.dispatch import AUTO, POOL, Dispatch, Route, parse_route
from sos_exec.systems.batch.process import SystemProcess
from sos_exec.systems.batch.system import Job
from sos_exec.systems.config import load_config


class Submission(NamedTuple):
    run: Run
    site: Site
    job: Job

    def script(self) -> str:
        """Writes nothing."""
        return script_for(self.run, spool_of(self.run, 1), self.site, self.job, whole_run=True)

    def send(self) -> SentJob:
        """The run must have been saved. Raises a SosExecError with the scheduler's words."""
        spool = new_spool(self.run, max(job_numbers(self.run), default=0) + 1)
        sent = SentJob.create(self.run, spool, self.site, self.job, {})
        with contextlib.closing(SystemProcess(self.site.settings)) as system:
            try:
                sent.job_id = system.call(
                    "submit", spool, self.job, self.site.options(self.job, spool.script)
                )
            except SosExecError as error:
                if spool.withdraw():
                    raise type(error)(f"{self.site.name} did not take the job:\n{error}") from None
            except BaseException:
                spool.withdraw()
                raise
        return sent


def plan_submission(run: Run) -> Submission:
    """Contacts nothing, and raises InputError where there is no system to go to."""
    options = run.options
    stem = os.path.splitext(os.path.basename(run.copy))[0]
    name = program_of(command_text(run)) if run.kind == "command" else stem
    job = Job(name, user_name(), walltime=options.walltime, comment=f"sos-exec run {run.id}")
    batch: Mapping[str, Any] = {}
    if run.kind == "workflow":
        needs, batch = _read_study(run)
        job = with_room_for_all(job, needs, options)
    else:
        job = with_room(job, options.resources, options, 1 if run.kind == "command" else None)[0]
    catalog = Catalog(load_config(options.config))
    queue = options.queue or AUTO
    if queue == AUTO:
        route = Dispatch(catalog).choose(job)
    else:
        route = Route(POOL) if queue == POOL else parse_route(queue, catalog)
    if route.system == POOL:
        raise InputError(
            f"'{POOL}' means no job. Give -q a system, store the work with --hold, or use `run`."
        )
    return Submission(run, *addressed(job, route, batch, catalog))


def _read_study(run: Run) -> tuple[Counter[Resources], Mapping[str, Any]]:
    """How many of its tasks need what, and its `batch` block."""
    from sos_exec.runs.study.memory import recall
    from sos_exec.runs.study.planning import plan_run
    from sos_exec.runs.study.routes import Routes
    from sos_exec.systems.mpi.layout import reservation

    plan = plan_run(run, run.file, recall(run), Routes(run.options._replace(queue=POOL)))
    requests = (instance.request for instance in plan.instances)
    return Counter(reservation(request.resources, request.launches) for request in requests), plan.batch
