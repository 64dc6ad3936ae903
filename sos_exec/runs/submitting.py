"""Storing work, and handing it to an execution system as one job."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sos_exec.core.errors import SosExecError
from sos_exec.runs.journal import submission_journal
from sos_exec.runs.kinds import Source, keep_copy, plan_work
from sos_exec.runs.records import Step
from sos_exec.runs.store import Run, remove_run, save_run

if TYPE_CHECKING:
    from sos_exec.runs.jobs.stored import Submission


def job_script(run: Run, source: Source) -> str:
    """Checks the work, and stores nothing."""
    return _submission(run, plan_work(run, source)).script()


def submit(run: Run, source: Source, hold: bool) -> str | None:
    """Returns the job, in words. Work that is refused, by us or by the scheduler, leaves no record."""
    # -q named the job that will hold the whole run. Inside it, or on resume, the run uses a pool.
    save_run(run._replace(options=run.options._replace(queue="none")))
    with contextlib.closing(submission_journal(run)) as journal:
        try:
            steps = plan_work(run, None if source is None else keep_copy(run, source))
            for step in steps:
                journal.plan(step)
            sent = None if hold else _submission(run, steps).send()
        except (SosExecError, KeyboardInterrupt):
            remove_run(run)
            raise
        if sent:
            journal.event("job", system=sent.system, job_id=sent.job_id)
    return str(sent) if sent else None


def _submission(run: Run, steps: Sequence[Step]) -> Submission:
    from sos_exec.runs.jobs.stored import plan_submission

    if run.kind == "command":
        name = os.path.basename(" ".join(run.arguments).split()[0])
    else:
        name = os.path.splitext(os.path.basename(run.copy))[0]
    needs = run.options.resources
    widest = needs._replace(
        cores=max([needs.cores, *(step.cores for step in steps)]),
        memory=max([needs.memory, *(step.memory for step in steps)]),
        gpus=max([needs.gpus, *(step.gpus for step in steps)]),
    )
    return plan_submission(run, name, widest)
