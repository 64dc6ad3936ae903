"""One epoch of a study: what follows from each start and each end.

An instance becomes ready when its parents have succeeded. After its last attempt come its `post` and the
check of its outputs; only then is its result recorded, and only after that do its dependants start.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from sos_exec.core.errors import InputError, StorageError
from sos_exec.core.resources import Placement
from sos_exec.core.units import format_duration
from sos_exec.engine.commands import Outcome
from sos_exec.runs.records import Task
from sos_exec.runs.store import Run, take_directory
from sos_exec.runs.study.attic import Attic
from sos_exec.runs.study.directory import drop_pid_from_logs, refuse_earlier_study, refuse_lost_study
from sos_exec.runs.study.feeding import Feeder
from sos_exec.runs.study.files import missing_output
from sos_exec.runs.study.fitting import fit_to_pool
from sos_exec.runs.study.memory import recall
from sos_exec.runs.study.planning import plan_run
from sos_exec.runs.study.posts import PostSource, awaits_post
from sos_exec.runs.study.preparing import prepare
from sos_exec.runs.study.restarts import Restarts
from sos_exec.runs.study.resuming import Evidence, can_restart
from sos_exec.runs.study.routes import Routes
from sos_exec.runs.study.status import StatusTable
from sos_exec.runs.work import Work
from sos_exec.workflow.tokens import Template

if TYPE_CHECKING:
    from sos_exec.runs.driver import Driver


class StudyWork(Work):
    def __init__(self, run: Run, file: str) -> None:
        """`file` is the original, or a stored task's copy of it."""
        self._file = file
        self._memory = recall(run)
        self._routes = Routes(run.options)
        if run.options.output and not self._memory.directory:
            refuse_earlier_study(run.options.output, run)
        elif self._memory.directory and self._memory.owners is not None:
            refuse_lost_study(self._memory.directory, run)
        self.plan = plan_run(run, file, self._memory, self._routes)
        requests = [(step, request) for step in self.plan.steps for request in self.plan.requests(step)]
        self._pooled = [asker for asker in requests if self._routes.destination(*asker) is None]
        self.uses_pool = len(self._pooled) == len(requests)  # else --walltime is that of the jobs

        self.details: dict[int, dict[str, str]] = {}  # what the success of each one under way will rest on
        self.restarts = Restarts(run.options.rlimit)
        self._running: set[int] = set()
        self._postponed: dict[str, str] = {}  # by step
        self._status: StatusTable | None = None

    def start(self, driver: Driver) -> None:
        self._driver, self._journal = driver, driver.journal
        for warning in self.plan.warnings:
            driver.warn(warning)
        if not self.uses_pool:
            driver.use_jobs()
        is_new = self._memory.owners is None
        adjusted = fit_to_pool(self.plan, self._pooled, driver) if is_new else {}
        if not (self._memory.directory or driver.options.output):
            self._claim_new_directory()
        plan = self.plan
        self._graph, self._evidence = plan.graph(), Evidence(plan)
        self._attic = Attic(plan, str(self._journal.epoch))
        self._feeder, self._posts = Feeder(self, self._routes, driver), PostSource(self, driver)
        if plan.repositories:
            from sos_exec.runs.study.clones import clone_repositories

            clone_repositories(plan, driver, first_time=is_new)
        if driver.stop_reason:
            return
        verdict = prepare(plan, self._graph, self._evidence, self._memory, driver)
        continued = verdict.continued.items()
        self.restarts.due = {
            number for number, task in continued if can_restart(plan, plan.instances[number], task)
        }
        posts_due = {number: task for number, task in continued if awaits_post(task)}
        self._status = StatusTable(plan, self.restarts.counts)
        for number, task in verdict.done.items():
            self._status.update(number, task)
        driver.notice(f"study directory: {plan.directory}")

        # Jobs of the last epoch are given up unless they are asked for before the loop runs again.
        self._begin(number for number in self._graph.start(verdict.done) if number not in posts_due)
        for number, task in posts_due.items():
            self.details[number] = self._evidence.of(plan.instances[number])
            self._show(number, task._replace(state="running"))
            self._posts.resume(number, task)
        if not is_new:
            left = {step.name for step in plan.steps if not verdict.done.keys() >= set(step.instances)}
            adjusted = fit_to_pool(plan, [asker for asker in self._pooled if asker[0].name in left], driver)
        self._feeder.open_pool(adjusted)

    def finished(self) -> bool:
        if self._driver.master.unfinished or self._feeder.is_holding:
            return False
        if self._postponed and not self._driver.stop_reason:
            self._driver.stop("walltime")
        return True

    def tick(self) -> None:
        if self._status is None:
            return
        self._status.write_if_due()
        for step, reason in (self._feeder.waiting_steps() | self._postponed).items():
            self._journal.waiting(step, reason)

    def stop(self, reason: str) -> None:
        for source in (*self._feeder.sources, self._posts) if self._status else ():
            self._driver.master.cancel(source)

    def close(self) -> None:
        if self._status:
            self._status.cancel_rest(jobs_too=self._driver.stop_reason in ("interrupt", "kill", "fail-fast"))
            try:
                self._status.write()
            except StorageError as error:  # must not hide the error that ended the run, if one did
                self._driver.warn(str(error))

    def body(self, number: int) -> Template:
        step = self.plan.instances[number].step
        return step.restart if step.restart and number in self.restarts.due else step.cmd

    def submitted(self, number: int, job_id: str | None) -> None:
        self._show(number, Task("", "submitted", job_id=job_id))

    def started(self, number: int, attempt: int, placement: Placement) -> None:
        instance = self.plan.instances[number]
        attempt += self.restarts.attempts_before.get(number, 0)
        self._running.add(number)
        log, details = self.plan.log(instance), self.details[number]
        self._journal.started(
            instance.name, instance.step.name, attempt, placement[0].host, placement, log=log, details=details
        )
        self._show(number, Task("", "running", start=time.time()))

    def attempt_ended(self, number: int, outcome: Outcome) -> None:
        instance = self.plan.instances[number]
        step = instance.step
        if before := self.restarts.attempts_before.get(number):
            outcome = outcome._replace(attempt=before + outcome.attempt)
        restarts = step.restart and self.restarts.after(number, outcome, number in self._running)
        self._running.discard(number)
        job = self._journal.marks.get(instance.name)
        if job and outcome.final and not restarts and self.plan.batch.get("type") == "slurm":
            job.update(drop_pid_from_logs(self.plan.log(instance), outcome.pid))
        if not outcome.final:
            self._record(number, outcome)
            if outcome.cause == "lost":
                self.clear_workspace(number)
            elif number not in self.restarts.due:
                self._attic.take_outputs(instance)
        elif restarts:
            self._feeder.release(number)
            self._record(number, outcome._replace(final=False))
            self._feeder.add([number])
        elif step.post and (outcome.succeeded or not (outcome.cause == "killed" or self._driver.stop_reason)):
            self._posts.follow(number, outcome)
        else:
            self.conclude(number, outcome)

    def clear_workspace(self, number: int) -> None:
        """It starts over, through no wish of the user's, unless its `restart` is to go on from there."""
        if number not in self.restarts.due:
            self._attic.take_results(self.plan.instances[number])

    def conclude(self, number: int, outcome: Outcome, post: Outcome | None = None) -> None:
        instance = self.plan.instances[number]
        self._feeder.release(number)
        fault: dict[str, object] = {}
        if outcome.succeeded and post and not post.succeeded:
            outcome = outcome._replace(
                exit_code=post.exit_code, cause=post.cause, stderr_tail=post.stderr_tail
            )
            fault = {"note": "its 'post' failed", "log": self.plan.post_log(instance), "pid": post.pid}
        elif outcome.succeeded and (missing := missing_output(self.plan, instance)):
            fault = {"state": "failed", "note": f"it did not leave its output {missing}"}
        task = self._record(number, outcome, **fault)
        del self.details[number]
        if task.state == "completed":
            ready = self._graph.succeed(number)
            if ready:
                self._journal.flush()
            self._begin(ready)
        else:
            self._fail(number, task, outcome.stderr_tail)
            self._feeder.add()

    def has_time_for(self, number: int, walltime: float) -> bool:
        """If not, the instance is left for a resume, and the run stops once all else is done."""
        left = self._driver.time_left()
        if left is None or walltime <= left:
            return True
        step = self.plan.instances[number].step.name
        if step not in self._postponed:
            why = f"its walltime is {format_duration(walltime)}, and the run has {format_duration(left)} left"
            self._postponed[step] = why
            self._driver.warn(f"not starting step '{step}': {why}")
        self._feeder.release(number)
        self._driver.loop.defer(self._feeder.add)
        return False

    def _claim_new_directory(self) -> None:
        """Another run may have taken this second's name since it was chosen."""
        while True:
            try:
                return take_directory(self._driver.run, self.plan.directory)
            except InputError:
                taken = self.plan.directory
                self.plan = plan_run(self._driver.run, self._file, self._memory, self._routes)
                if not os.path.isdir(taken):
                    raise

    def _begin(self, ready: Iterable[int]) -> None:
        runnable = []
        self._evidence.inputs.look_again()
        for number in ready:
            instance = self.plan.instances[number]
            step = instance.step
            if step.inputs and (missing := self._evidence.inputs.first_missing(instance)):
                note = f"its input {missing} does not exist"
                if missing.startswith(self.plan.workspace(instance)):
                    note += "; relative paths start in the workspace, so try $(SPECROOT)/..."
                task = Task(instance.name, "failed", step.name, note=note)
                self._journal.record(task)
                self._show(number, task)
                self._fail(number, task)
            else:
                self.details[number] = self._evidence.of(instance)
                runnable.append(number)
        self._feeder.add(runnable)

    def _record(self, number: int, outcome: Outcome, **fields: object) -> Task:
        instance = self.plan.instances[number]
        fields = {"log": self.plan.log(instance), "details": self.details[number], **fields}
        task = self._journal.ended(instance.name, instance.step.name, outcome, None, None, **fields)
        self._show(number, task)
        return task

    def _fail(self, number: int, task: Task, stderr_tail: bytes = b"") -> None:
        if task.state == "aborted" and self._driver.stop_reason:
            return
        self._driver.show_failure(task, stderr_tail)
        note = f"{task.name} failed"
        for descendant in self._graph.fail(number):
            instance = self.plan.instances[descendant]
            skipped = Task(instance.name, "skipped", instance.step.name, note=note)
            self._journal.record(skipped)
            self._show(descendant, skipped)

    def _show(self, number: int, task: Task) -> None:
        assert self._status
        self._status.update(number, task)
