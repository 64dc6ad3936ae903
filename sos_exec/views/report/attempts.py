"""One pass over a run's attempts: their spans for the timeline, and what each step used."""

from __future__ import annotations

import itertools
import math
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from sos_exec.runs.history import History
from sos_exec.runs.records import Step, Task
from sos_exec.views.report.timeline import Span

_SHORTEST_TIMELINE = 0.001


class Usage:
    """Sums and peaks over the attempts of one step."""

    def __init__(self, number: int, step: Step) -> None:
        self.number = number
        self.step = step
        self.start, self.end = math.inf, 0.0  # on the timeline
        self.attempts = 0
        self.seconds = self.core_seconds = self.cpu_seconds = 0.0
        self.most_cores = 0
        self.peak_memory = 0


class Attempts(NamedTuple):
    spans: dict[str, list[Span]]  # by host
    usage: dict[str, Usage]  # by step
    length: float  # of the timeline
    resumes: list[float]  # where each later epoch begins on it


def read_attempts(history: History) -> Attempts:
    """Epochs follow each other without the pause between them, which may have been days."""
    usage = {name: Usage(number, step) for number, (name, step) in enumerate(history.steps.items())}
    spans: dict[str, list[Span]] = defaultdict(list)
    length, starts = 0.0, []
    for _, tasks in itertools.groupby(_started(history), key=lambda task: task.epoch):
        epoch: dict[str, list[Span]] = defaultdict(list)
        for task in tasks:
            _measure(task, usage, epoch)
        shift = length - min(min(own).start for own in epoch.values())
        starts.append(length)
        by_number = list(usage.values())
        for host, own in epoch.items():
            while own:  # so that there is never a second copy of them all
                start, end, cores, step, state, name = own.pop()
                start, end, used = max(0.0, start + shift), max(0.0, end + shift), by_number[step]
                used.start, used.end = min(used.start, start), max(used.end, end)
                spans[host].append(Span(start, end, cores, step, state, name))
        length = max(used.end for used in by_number)
    return Attempts(spans, usage, max(length, _SHORTEST_TIMELINE), starts[1:])


def _started(history: History) -> Iterator[Task]:
    running = history.tasks(["running"]) if history.state == "running" else ()
    return (task for task in itertools.chain(history.attempts(), running) if task.start and task.host)


def _measure(task: Task, usage: dict[str, Usage], spans: dict[str, list[Span]]) -> None:
    assert task.start and task.host
    if task.step not in usage:  # it was removed from the workflow before a resume
        usage[task.step] = Usage(len(usage), Step(task.step))
    used = usage[task.step]
    shares = task.shares or ((task.host, 1),)
    seconds = max(0.0, time.time() - task.start if task.seconds is None else task.seconds)
    if task.seconds is not None:
        used.attempts += 1
        used.seconds += seconds
        used.core_seconds += seconds * shares[0][1]  # CPU time is measured on the first host only
        used.cpu_seconds += task.cpu_seconds or 0
        used.peak_memory = max(used.peak_memory, task.peak_memory or 0)
        used.most_cores = max(used.most_cores, shares[0][1])
    state = "retried" if task.state == "pending" else sys.intern(task.state)
    for host, cores in shares:
        spans[host].append(Span(task.start, task.start + seconds, cores, used.number, state, task.name))
