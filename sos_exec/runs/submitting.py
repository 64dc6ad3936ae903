"""Storing work, and handing it to an execution system as one job."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from sos_exec.core.errors import SosExecError
from sos_exec.runs.journal import submission_journal
from sos_exec.runs.kinds import Source, keep_copy, plan_work
from sos_exec.runs.lists.kept import take_output_directory
from sos_exec.runs.store import Run, abandon_run, save_run

if TYPE_CHECKING:
    from sos_exec.runs.jobs.stored import Submission


def job_script(run: Run, source: Source) -> str:
    """Checks the work, and stores nothing."""
    plan_work(run, source)
    return _submission(run).script()


def submit(run: Run, source: Source, hold: bool) -> str | None:
    """Returns the job, in words. Work that is refused, by us or by the scheduler, leaves no record."""
    # -q named the job that will hold the whole run. Inside it, or on resume, the run uses a pool.
    save_run(run._replace(options=run.options._replace(queue="none")))
    try:
        steps = plan_work(run, None if source is None else keep_copy(run, source))
        with contextlib.closing(submission_journal(run)) as journal:
            for step in steps:
                journal.plan(step)
        if run.options.output and run.kind != "workflow":  # refused now, not after hours in a queue
            take_output_directory(run)
        sent = None if hold else _submission(run).send()
    except (SosExecError, KeyboardInterrupt):
        abandon_run(run)
        raise
    if sent:
        with contextlib.closing(submission_journal(run)) as journal:
            journal.event("job", system=sent.system, job_id=sent.job_id)
    return str(sent) if sent else None


def _submission(run: Run) -> Submission:
    from sos_exec.runs.jobs.stored import plan_submission

    return plan_submission(run)
