"""Words for what became of a task or a run, the same in every view."""

from __future__ import annotations

import signal
from collections.abc import Mapping
from typing import TYPE_CHECKING

from sos_exec.core.units import format_duration
from sos_exec.views.text import printable, shorten

if TYPE_CHECKING:
    from sos_exec.runs.history import History
    from sos_exec.runs.records import Task
    from sos_exec.runs.store import Run

FAILURES = ("failed", "unknown")

_CAUSES = {
    "timeout": "timed out",
    "memory": "used more memory than it asked for",
    "killed": "was stopped",
    "lost": "was lost with its worker or host",
}
_STOPS = {
    "interrupt": "was interrupted",
    "kill": "was killed",
    "signal": "was stopped by a signal",
    "walltime": "stopped for walltime",
    "fail-fast": "stopped at its first failure",
    "pipe": "stopped since nobody read its output",
    "error": "stopped on an error",
}


def describe_stop(history: History) -> str | None:
    """Why the run ended before its work did, to follow `run ID`."""
    if history.epoch and not history.alive and "end" not in history.events:
        return "lost its master"
    return _STOPS.get(history.events.get("end", {}).get("reason", ""))


def resume_command(run: Run) -> str:
    return f"sos-exec {'execute' if run.stored else 'resume'} {run.id}"


def explain(history: History, task: Task, counts: Mapping[str, Mapping[str, int]]) -> str:
    """What the state and the exit code leave unsaid: why it waits, or how it ended. `counts` are by step."""
    reason = printable(history.waiting_reason(task) or "") or _remark(task)
    if not reason and task.state == "pending" and task.step in history.steps:
        depends = history.steps[task.step].depends
        if unfinished := [name for name in depends if counts.get(name, {}).keys() - {"completed"}]:
            return shorten(f"waiting for {', '.join(unfinished)}", 200)
    return reason


def _remark(task: Task) -> str:
    if task.cause == "timeout" and task.seconds and not task.note:
        return f"timed out after {format_duration(task.seconds)}"
    if task.state == "skipped" and task.note:
        return printable(f"because {task.note}")
    return printable(task.note or _CAUSES.get(task.cause or "", ""))


def describe_task(task: Task, command: str | None) -> str:
    """`task 7 (gzip a.txt) failed on node2: exit status 1`."""
    label = printable(task.name) if task.step else f"task {task.name}"
    label += f" ({shorten(command, 60)})" if command else ""
    place = f" on {task.host}" if task.host else ""
    reason = _remark(task) or (_describe_exit(task.exit_code) if task.exit_code else "")
    attempts = f" ({task.attempts} attempts)" if task.attempts > 1 else ""
    return f"{label} {task.state}{place}{': ' if reason else ''}{reason}{attempts}"


def _describe_exit(code: int) -> str:
    name = next((number.name for number in signal.Signals if number == code - 128), None)
    return f"exit status {code} ({name})" if name else f"exit status {code}"
