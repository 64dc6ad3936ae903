"""The `post` scripts, which run on the master's host and hold no slot.

The success of `cmd` is in the journal before `post` starts, so that a stop costs only the `post`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from sos_exec.core.resources import Placement, Policy, Resources
from sos_exec.engine.commands import Command, CommandSource, Outcome
from sos_exec.runs.records import Piece, Task
from sos_exec.runs.study.scripts import script_command

if TYPE_CHECKING:
    from sos_exec.runs.driver import Driver
    from sos_exec.runs.study.work import StudyWork

_ENDED = "ended"  # in a task's details: the outcome of its `cmd`, and its job's marks


def awaits_post(task: Task) -> bool:
    return _ENDED in (task.details or ())


class PostSource(CommandSource):
    def __init__(self, work: StudyWork, driver: Driver) -> None:
        super().__init__(Resources(), Policy(), on_master=True)
        self._ended: list[tuple[int, Outcome]] = []  # each instance, and how its last attempt ended
        self._work = work
        self._driver = driver

    def follow(self, number: int, outcome: Outcome) -> None:
        if outcome.succeeded:
            self._note_success(number, outcome)
        if not self._driver.stop_reason:
            self._ended.append((number, outcome))
            self._driver.master.add(self, 1)

    def resume(self, number: int, task: Task) -> None:
        assert task.details
        fields, marks = task.details[_ENDED]
        if marks:
            pieces = {key: Piece(*marks[key]) for key in ("stdout", "stderr") if marks.get(key)}
            self._driver.journal.marks[task.name] = marks | pieces
        self.follow(number, Outcome(*fields)._replace(attempt=0))  # none in this epoch

    def command(self, index: int, attempt: int, placement: Placement) -> Command:
        number, outcome = self._ended[index]
        instance = self._work.plan.instances[number]
        assert instance.step.post
        # A script that was stopped may still have exited with 0.
        status = 0 if outcome.succeeded else outcome.exit_code or 1
        command = script_command(self._work.plan, instance, instance.step.post)
        return command._replace(environment={"SOS_EXEC_EXIT_CODE": str(status)})

    def on_end(self, index: int, outcome: Outcome) -> None:
        number, attempt = self._ended[index]
        is_left_for_resume = attempt.succeeded and outcome.cause == "killed" and self._driver.stop_reason
        if outcome.final and not is_left_for_resume:
            self._work.conclude(number, attempt, post=outcome)

    def _note_success(self, number: int, outcome: Outcome) -> None:
        plan, journal = self._work.plan, self._driver.journal
        instance = plan.instances[number]
        marks = journal.marks.pop(instance.name, None)  # or the record would claim a job that is still out
        details = {**self._work.details[number], _ENDED: (outcome[:-1], marks)}
        fields = {"log": plan.log(instance), "pid": outcome.pid, "details": details}
        journal.started(instance.name, instance.step.name, outcome.attempt, outcome.host, (), **fields)
        journal.flush()
        if marks:
            journal.marks[instance.name] = marks
