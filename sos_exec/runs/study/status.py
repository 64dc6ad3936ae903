"""The study's `status.csv`, in Maestro's columns."""

from __future__ import annotations

import csv
import os
import sys
import time
from collections.abc import Mapping
from types import SimpleNamespace

from sos_exec.runs.records import ACTIVE, Task
from sos_exec.runs.study.directory import writing
from sos_exec.workflow.plan import STATUS_FILE, Plan

_HEADER = (
    "Step Name,Job ID,Workspace,State,Run Time,Elapsed Time,Start Time,Submit Time,End Time,"
    "Number Restarts,Params\n"
)
_STATES = {
    "pending": "PENDING",
    "submitted": "QUEUED",
    "running": "RUNNING",
    "completed": "FINISHED",
    "failed": "FAILED",
    "skipped": "FAILED",
    "aborted": "CANCELLED",
    "unknown": "UNKNOWN",
}
_ENDS = ("FINISHED", "FAILED", "TIMEDOUT", "UNKNOWN")
_SHARE_OF_TIME = 0.02  # a large table is written more rarely, so that it never slows the run


class StatusTable:
    def __init__(self, plan: Plan, restarts: Mapping[int, int], first_state: str = "INITIALIZED") -> None:
        self._restarts = restarts
        self._plan = plan
        self._first_state = first_state
        self._order: list[int] = []
        self._lines = [""] * len(plan.instances)
        self._changed: dict[int, Task | None] = dict.fromkeys(range(len(plan.instances)))
        self._open: dict[int, Task | None] = {}  # as last written, and not yet ended
        self._jobs: dict[int, tuple[str | None, float]] = {}  # the id, and when it was submitted
        self._next_write = 0.0
        self._format = csv.writer(SimpleNamespace(write=str), lineterminator="\n").writerow

    def update(self, number: int, task: Task) -> None:
        self._changed[number] = task
        if task.state == "submitted":
            self._jobs[number] = task.job_id, time.time()

    def write_if_due(self) -> None:
        start = time.monotonic()
        if self._changed and start >= self._next_write:
            self.write()
            self._next_write = start + (time.monotonic() - start) / _SHARE_OF_TIME

    def cancel_rest(self, jobs_too: bool) -> None:
        """What has not ended now will not, in this epoch. A job outlives its master."""
        for number, task in {**self._open, **self._changed}.items():
            state = task.state if task else "pending"
            if state == "pending" or (state in ACTIVE and (jobs_too or number not in self._jobs)):
                self._changed[number] = (task or Task(""))._replace(state="aborted")

    def write(self) -> None:
        for number, task in self._changed.items():
            self._lines[number] = self._line(number, task)
        self._changed.clear()
        self._order = self._order or _breadth_first(self._plan)
        path = os.path.join(self._plan.directory, STATUS_FILE)
        draft = os.path.join(self._plan.directory, f".{STATUS_FILE}.draft")
        with writing(self._plan.directory):
            with open(
                draft, "w", encoding=sys.getfilesystemencoding(), errors="surrogateescape", newline=""
            ) as file:
                file.write(_HEADER + "".join([self._lines[number] for number in self._order]))
            os.replace(draft, path)

    def _line(self, number: int, task: Task | None) -> str:
        instance = self._plan.instances[number]
        state, job, start, seconds = self._first_state, "--", None, None
        if task:
            is_timeout = task.state == "failed" and task.cause == "timeout" and not instance.step.restart
            state = "TIMEDOUT" if is_timeout else _STATES[task.state]
            job, start, seconds = task.job_id or str(task.pid or "--"), task.start, task.seconds
        if state in _ENDS:
            self._open.pop(number, None)
        else:
            self._open[number] = task
        job_id, submitted = self._jobs.get(number, (None, start))
        end = start + seconds if start and seconds is not None else None
        parameters = ";".join([f"{key}:{value}" for key, value in self._plan.parameters(instance).items()])
        row = (
            _as_text(instance.name),
            job_id or job,
            _as_text(instance.workspace),
            state,
            _duration(seconds),
            _duration(end - submitted if end and submitted else None),
            _moment(start),
            _moment(submitted),
            _moment(end),
            self._restarts.get(number, 0),
            _as_text(parameters),
        )
        return str(self._format(row))


def _breadth_first(plan: Plan) -> list[int]:
    graph = plan.graph()
    order = graph.start()
    for number in order:
        order += graph.succeed(number)
    return order


def _as_text(cell: str) -> str:
    """A spreadsheet would run these as formulas."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "--:--:--"
    whole = max(round(seconds), 0)
    return f"{whole // 86400}d:{whole // 3600 % 24:02}h:{whole // 60 % 60:02}m:{whole % 60:02}s"


def _moment(when: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(when)) if when else "--"
