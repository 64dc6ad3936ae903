"""A study's instances as the master sees them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sos_exec.core.resources import Placement, Policy, Resources
from sos_exec.engine.commands import Command, CommandSource, Outcome
from sos_exec.runs.study.resuming import in_one_word
from sos_exec.runs.study.scripts import script_command

if TYPE_CHECKING:
    from sos_exec.runs.jobs.task import JobTask, Wish
    from sos_exec.runs.study.routes import Routes
    from sos_exec.runs.study.work import StudyWork


class StepSource(CommandSource):
    """Instances, of any steps, that need the same. An instance comes again for each restart."""

    def __init__(
        self, work: StudyWork, routes: Routes, resources: Resources, policy: Policy, *, send_ahead: bool
    ) -> None:
        super().__init__(resources, policy, send_ahead=send_ahead)
        self.numbers: list[int] = []  # in the plan, by the master's index
        self.walltime: float | None = None  # how long the run must have left for one to start
        self._reported: dict[int, int] = {}  # by index: the last attempt accounted for, if more may follow
        self._work = work
        self._routes = routes
        self._plan = work.plan

    def command(self, index: int, attempt: int, placement: Placement) -> Command | None:
        number = self.numbers[index]
        if self.walltime and not self._work.has_time_for(number, self.walltime):
            return None
        if attempt > self._reported.get(index, 0) + 1:  # it waited on a host now lost, and may have run there
            self._reported[index] = attempt - 1
            self._work.clear_workspace(number)
        instance = self._plan.instances[number]
        launcher = self._routes.launcher(instance.request, placement) if instance.request.launches else None
        command = script_command(self._plan, instance, self._work.body(number), launcher)
        if earlier := self._work.restarts.attempts_before.get(number):
            return command._replace(environment={"SOS_EXEC_ATTEMPT": str(earlier + attempt)})
        return command

    def on_start(self, index: int, attempt: int, placement: Placement) -> None:
        self._work.started(self.numbers[index], attempt, placement)

    def on_end(self, index: int, outcome: Outcome) -> None:
        if not outcome.final:
            self._reported[index] = outcome.attempt
        self._work.attempt_ended(self.numbers[index], outcome)

    def job_wish(self, index: int) -> Wish:
        instance = self._plan.instances[self.numbers[index]]
        return self._routes.wish(instance.step, instance.request)

    def job_task(self, index: int) -> JobTask:
        from sos_exec.runs.jobs.task import JobTask

        number = self.numbers[index]
        instance = self._plan.instances[number]
        step = instance.step
        command = script_command(self._plan, instance, self._work.body(number))
        fingerprint = in_one_word(self._work.details[number])
        return JobTask(instance.name, step.name, fingerprint, command, step.description.render(instance.row))

    def on_submit(self, index: int, job_id: str | None) -> None:
        self._work.submitted(self.numbers[index], job_id)
