"""Copying tasks' output to a stream, once or as it grows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import BinaryIO

from sos_exec.core.errors import InputError
from sos_exec.core.words import did_you_mean
from sos_exec.runs.history import History
from sos_exec.runs.output import read_piece
from sos_exec.runs.records import Task
from sos_exec.views.tasks import describe_task
from sos_exec.views.text import printable

UNFINISHED = ("pending", "submitted", "running")
_MOST_SUGGESTIONS = 5000  # names searched for a near one


def named_tasks(history: History, name: str) -> Iterator[Task]:
    """The task of that name, or all the tasks of that step."""
    if task := history.find(name):
        return iter([task])
    if name and name in history.steps:
        return history.tasks(step=name)
    names = [*history.steps, *(name for step in history.steps.values() for name in step.names)]
    raise InputError(
        f"run {history.run.id} has no task or step '{printable(name)}'"
        f"{did_you_mean(name, names[:_MOST_SUGGESTIONS])}. `sos-exec status {history.run.id}` lists them."
    )


class LogWriter:
    """Writes what it has not written before, so that it can be given the same task again and again."""

    def __init__(self, history: History, sink: BinaryIO, streams: Sequence[int], headings: bool) -> None:
        self.has_output = False
        self._history = history
        self._sink = sink
        self._streams = streams
        self._headings = headings
        self._written: dict[tuple[str, int, int], int] = {}  # bytes, by task, attempt and stream
        self._finished: set[tuple[str, int]] = set()
        self._current: tuple[str, int] | None = None
        self._stream = 0
        self._in_line = False

    def write(self, task: Task, again_later: bool) -> None:
        attempt = (task.name, task.attempts)
        if attempt in self._finished:
            return
        for stream in self._streams:
            if piece := self._history.output(task, stream):
                written = self._written.pop((*attempt, stream), 0)
                for block in read_piece(piece, written):
                    self._introduce(task)
                    if self._headings and self._in_line and stream != self._stream:
                        self._sink.write(b"\n")
                    self._stream = stream
                    self._sink.write(block)
                    self._in_line = not block.endswith(b"\n")
                    self.has_output = True
                    written += len(block)
                if again_later:
                    self._written[(*attempt, stream)] = written
        if task.state not in UNFINISHED:
            if task.state != "completed":  # a silent failure is still news
                self._introduce(task)
            if again_later:
                self._finished.add(attempt)

    def _introduce(self, task: Task) -> None:
        if self._headings and self._current != (task.name, task.attempts):
            gap = "" if self._current is None else "\n\n" if self._in_line else "\n"
            self._sink.write(f"{gap}==> {describe_task(task, self._history.command(task))} <==\n".encode())
            self._current = (task.name, task.attempts)
            self._in_line = False
