"""The true state of runs that have jobs, and cancelling those, from any process."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence

from sos_exec.core.errors import SosExecError
from sos_exec.runs.history import History
from sos_exec.runs.jobs.sent import FINAL, Ending, SentJob, open_jobs
from sos_exec.runs.records import ACTIVE, Piece, Task
from sos_exec.runs.store import Run
from sos_exec.systems.batch.process import SystemProcess, is_being_handed_over
from sos_exec.systems.batch.system import JobStatus, Unreachable

_PATIENCE = 30.0  # someone is waiting at a terminal
STATE_AFTER = {
    "timeout": "failed",
    "killed": "aborted",
    "lost": "aborted",
    "failed": "failed",
    "unknown": "unknown",
}


class JobHistory(History):
    """A `History` that also reads the jobs' own records, and asks their schedulers about the rest.

    `refresh` may be called often: the schedulers are asked ever more rarely.
    """

    def __init__(self, run: Run, ask: bool = True) -> None:
        self._jobs: dict[str, SentJob] = {}  # by directory
        self._by_task: dict[str, SentJob] = {}
        self._answers: dict[str, JobStatus | None] = {}
        self._silence: dict[str, str] = {}
        self._next_question, self._pause = (0.0 if ask else time.monotonic() + 1), 0.5
        super().__init__(run)

    def refresh(self) -> None:
        super().refresh()
        # A live master keeps the journal true by itself.
        found = [] if self.alive else open_jobs(self.run)
        self._jobs = {job.spool.path: self._jobs.get(job.spool.path, job) for job in found}
        self._by_task = {name: job for job in self._jobs.values() for name in job.tasks or [""]}
        if time.monotonic() >= self._next_question:
            ask_schedulers([self])
        else:
            self._look()

    @property
    def has_live_jobs(self) -> bool:
        """Some are queued or running, or may be: the run must not be purged."""
        return any(self._is_open(job) and not self._ending(job) for job in self._jobs.values())

    @property
    def reason(self) -> str | None:
        """Why a submitted run has not started, or why it ended without a record of its own."""
        job = self._submission()
        return self._note(job) if job else None

    @property
    def state(self) -> str:
        job = self._submission()
        if job is None:
            return super().state
        if ending := self._ending(job):
            return super().state if self.epoch else STATE_AFTER[ending.cause]
        status = self._answers.get(job.spool.path)
        return super().state if self.epoch and not (status and status.state != "running") else "submitted"

    @property
    def exit_status(self) -> int | None:
        job = self._submission()
        if job and self.state == "submitted":
            return None
        return job.traces.exit_code if job and not self.epoch else super().exit_status

    @property
    def warnings(self) -> list[str]:
        silent = (
            f"{system} did not answer, so its jobs are shown as last known: {words}"
            for system, words in self._silence.items()
        )
        return [*super().warnings, *silent]

    def waiting_reason(self, task: Task) -> str | None:
        return super().waiting_reason(task) or (self.reason if task.state == "pending" else None)

    def output(self, task: Task, stream: int) -> Piece | None:
        job = self._by_task.get(task.name)
        if job and job.history and job.job_id == task.job_id:
            return job.history.output(job.own_record(task.name), stream) or super().output(task, stream)
        return super().output(task, stream)

    def _as_of_now(self, task: Task) -> Task:
        job = self._by_task.get(task.name)
        if self.alive or task.state not in ACTIVE or not task.system:
            return super()._as_of_now(task)
        if job is None:
            return task._replace(state="aborted")
        own = job.own_record(task.name)
        if own.attempts:
            attempts = task.attempts + (task.state != "running")
            task = own._replace(step=task.step, attempts=attempts, stdout=None, stderr=None, log=None)
        task = task._replace(system=job.system, job_id=job.job_id)
        if own.state in FINAL:
            return task
        ending = self._ending(job)
        state = STATE_AFTER[ending.cause] if ending else "running" if own.attempts else "submitted"
        return task._replace(state=state, note=self._note(job))

    def _submission(self) -> SentJob | None:
        job = self._by_task.get("")
        return job if job and self._is_open(job) else None

    def _is_open(self, job: SentJob) -> bool:
        """Whether its own records leave anything to ask."""
        if not job.tasks:
            return self.events.get("end", {}).get("state") not in FINAL
        return not job.has_all_results

    def _ending(self, job: SentJob) -> Ending | None:
        unanswered = JobStatus("queued" if job.traces.exit_code is None else "ended")
        return job.ending(self._answers.get(job.spool.path, unanswered))

    def _note(self, job: SentJob) -> str | None:
        if ending := self._ending(job):
            return "\n".join(filter(None, (ending.words, ending.log)))
        return describe_wait(job, self._answers.get(job.spool.path))

    def _look(self) -> None:
        for job in self._jobs.values():
            job.job_id = job.job_id or job.spool.job_id()
            job.look()


def describe_wait(job: SentJob, status: JobStatus | None) -> str | None:
    if not (status and status.reason and status.state in ("queued", "stuck")):
        return None
    return f"{job} {'cannot start' if status.state == 'stuck' else 'is queued'}: {status.reason}"


def read_histories(runs: Iterable[Run]) -> list[JobHistory]:
    """With one question to each system for all of them."""
    histories = [JobHistory(run, ask=False) for run in runs]
    ask_schedulers(histories)
    return histories


def ask_schedulers(histories: Sequence[JobHistory]) -> None:
    owners = {}
    for history in histories:
        history._look()
        history._silence.clear()
        for job in history._jobs.values():
            last_heard = history._answers.get(job.spool.path, JobStatus("queued"))
            if history._is_open(job) and not job.alive and not job.ending(last_heard):
                owners[job] = history
    for jobs in _by_system(owners):
        ids = [job.job_id for job in jobs if job.job_id]
        try:
            answers = _call(jobs[0], "status", ids) if ids else {}
        except SosExecError as error:
            for job in jobs:
                owners[job]._silence[job.system] = str(error)
            continue
        for job in jobs:
            job.look()  # it may have ended, and been forgotten, in the meantime
            if (status := answers.get(job.job_id or "")) or not _is_too_new(job):
                owners[job]._answers[job.spool.path] = status
    for history in histories:
        polls = (job.poll for job in history._jobs.values())
        history._pause = min(2 * history._pause, *polls, _PATIENCE)
        history._next_question = time.monotonic() + history._pause


def _is_too_new(job: SentJob) -> bool:
    """A scheduler may take a moment to list a job that it has accepted."""
    if not job.job_id:
        return is_being_handed_over(job.spool)
    return not job.traces.claim and time.time() < os.path.getmtime(job.spool.file("receipt")) + min(
        job.poll, 10
    )


def cancel_jobs(run: Run) -> int:
    """How many had not ended. Raises `Unreachable` afterwards if a scheduler could not be told."""
    return cancel(open_jobs(run))


def cancel(jobs: Iterable[SentJob]) -> int:
    live = []
    for job in jobs:
        job.look()
        if not job.has_all_results:
            job.stop()
            live.append(job)
    complaints = []
    for group in _by_system(live):
        if ids := [job.job_id for job in group if job.job_id]:
            try:
                _call(group[0], "kill", ids)
            except SosExecError as error:
                complaints.append(f"{group[0].system} could not be told to drop its jobs: {error}")
    if complaints:
        raise Unreachable("\n".join([*complaints, "They stop by themselves, and do nothing if they start."]))
    return sum(job.traces.exit_code is None for job in live)


def _by_system(jobs: Iterable[SentJob]) -> Iterator[list[SentJob]]:
    groups: dict[str, list[SentJob]] = {}
    for job in jobs:
        groups.setdefault(json.dumps(job.settings), []).append(job)
    yield from groups.values()


def _call(job: SentJob, request: str, ids: list[str]) -> dict[str, JobStatus]:
    with contextlib.closing(SystemProcess(job.settings)) as system:
        answers: dict[str, JobStatus] = system.call(request, ids, timeout=_PATIENCE + len(ids) / 10)
        return answers
