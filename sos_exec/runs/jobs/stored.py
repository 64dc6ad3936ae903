"""`submit`: a whole stored run as one job, whose script holds `execute ID`."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from sos_exec.core.errors import InputError, SosExecError
from sos_exec.core.resources import Resources
from sos_exec.runs.jobs.routing import user_name
from sos_exec.runs.jobs.sent import SentJob, job_numbers, new_spool, script_for, spool_of
from sos_exec.runs.jobs.sizing import with_room
from sos_exec.runs.store import Run
from sos_exec.systems.batch.catalog import Catalog, Site
from sos_exec.systems.batch.dispatch import AUTO, POOL, Dispatch, parse_route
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


def plan_submission(run: Run, name: str, needs: Resources | None = None) -> Submission:
    """Contacts nothing, and raises InputError where there is no system to go to.

    `name` is what the dispatch table matches. The job has room for a task with these `needs`, by default
    those of the options.
    """
    options = run.options
    job = Job(name, user_name(), walltime=options.walltime, comment=f"sos-exec run {run.id}")
    job = with_room(job, needs or options.resources, options, 1 if run.kind == "command" else None)[0]
    catalog = Catalog(load_config(options.config))
    queue = options.queue or AUTO
    route = (
        None
        if queue == POOL
        else Dispatch(catalog).choose(job)
        if queue == AUTO
        else parse_route(queue, catalog)
    )
    if route is None or route.system == POOL:
        raise InputError(
            f"'{POOL}' means no job. Give -q a system, or store the work with --hold, or use `run`."
        )
    site = catalog.site(route.system)
    submission = Submission(run, site, site.complete(job._replace(queue=route.queue)))
    submission.script()  # a name that no header can hold is refused before anything is stored
    return submission
