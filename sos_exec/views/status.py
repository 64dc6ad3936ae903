"""The list of runs, and one run's steps and tasks, as lines for people or as JSON."""

from __future__ import annotations

import itertools
import json
import sys
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from sos_exec.core.errors import InputError
from sos_exec.core.units import format_duration, format_size
from sos_exec.runs.control import has_jobs
from sos_exec.runs.history import History, summarise
from sos_exec.runs.records import STATES, Task
from sos_exec.runs.store import Run, load_run, run_paths
from sos_exec.views.tasks import describe_stop, explain, resume_command
from sos_exec.views.text import columns, describe_counts, describe_moment, paint, printable, shorten

# When there is no room for every task, the states that most need a look come first.
_BY_INTEREST = ("failed", "unknown", "running", "aborted", "submitted", "pending", "skipped", "completed")
_TASK_HEADINGS = ("TASK", "STATE", "HOST", "STARTED", "TIME", "CPU", "MEMORY", "EXIT", "TRIES", "JOB")
_STARTED = _TASK_HEADINGS.index("STARTED")
_BATCH = 10_000  # rows that are aligned or encoded together

CountsByStep = dict[str, dict[str, int]]


class Room(NamedTuple):
    """What a view has to fit in."""

    width: int
    rows: int | None  # of each table
    height: int | None = None  # of a view that is redrawn, and so cannot scroll


class Listed(NamedTuple):
    run: Run
    state: str
    counts: dict[str, int]


def list_runs(states: Collection[str]) -> tuple[list[Listed], list[str]]:
    """Oldest first, and a warning for each run that cannot be read."""
    listed, with_jobs, warnings = [], [], []
    for path in run_paths():
        try:
            run = load_run(path)
            if run.parent:
                continue
            if has_jobs(run):
                with_jobs.append(run)
            else:
                listed.append(Listed(run, *summarise(run)))
        except InputError as error:
            warnings.append(str(error))
    if with_jobs:
        from sos_exec.runs.jobs.watch import read_histories

        for history in read_histories(with_jobs):
            listed.append(Listed(history.run, history.state, history.counts()))
            warnings += history.warnings
    chosen = (entry for entry in listed if not states or entry.state in states)
    return sorted(chosen, key=lambda entry: entry.run.created), list(dict.fromkeys(warnings))


def runs_json(listed: Sequence[Listed]) -> str:
    return json.dumps([_run_fields(*entry) for entry in listed])


def runs_lines(listed: Sequence[Listed], room: Room) -> Iterator[str]:
    limit = max(1, room.height - 3) if room.height else room.rows
    shown = listed[-limit:] if limit else listed
    rows = [["ID", "STATE", "DONE", "FAILED", "CREATED"]]
    for run, state, counts in shown:
        done = f"{counts.get('completed', 0):,}/{sum(counts.values()):,}" if counts else ""
        failed = f"{counts['failed']:,}" if counts.get("failed") else ""
        rows.append([run.id, state, done, failed, describe_moment(run.created)])
    lines = list(columns(rows, right=(2, 3)))
    used = max(map(len, lines))
    width = max(12, room.width - used - 2)
    yield f"{lines[0]:<{used}}  WORK"
    for line, (run, state, _) in zip(lines[1:], shown, strict=True):
        title = printable(run.title)
        if len(title) > width:  # the end of a path says most, and the start of a command
            title = f"...{title[3 - width :]}" if run.file else shorten(title, width)
        yield f"{_with_colour(line.ljust(used), state)}  {title}"
    if len(shown) < len(listed):
        yield f"{len(listed) - len(shown):,} earlier runs are not shown: add --all"


def run_json(history: History, states: Collection[str], step: str | None) -> Iterator[str]:
    """In pieces, since a million tasks should not be held at once."""
    by_step = _counts_by_step(history)
    fields = _run_fields(history.run, history.state, _overall(history, by_step))
    fields["exit_status"] = history.exit_status
    fields["reason"] = history.reason
    fields["steps"] = [
        {"name": name, "depends": history.steps[name].depends, "counts": counts}
        for name, counts in by_step.items()
        if name
    ]
    yield json.dumps(fields)[:-1] + ', "tasks": ['
    tasks, comma = history.tasks(states, step), ""
    while batch := [
        _task_fields(task, explain(history, task, by_step)) for task in itertools.islice(tasks, _BATCH)
    ]:
        yield comma + json.dumps(batch)[1:-1]
        comma = ", "
    yield "]}\n"


def run_lines(history: History, states: Collection[str], step: str | None, room: Room) -> Iterator[str]:
    by_step = _counts_by_step(history)
    overall = _overall(history, by_step)
    top = list(_heading(history, overall, room.width))
    if len(by_step) > 1 and step is None:
        top += ["", *_step_lines(by_step, max(1, room.height // 4) if room.height else room.rows)]
    yield from top

    limit = max(1, room.height - len(top) - 5) if room.height else room.rows
    counts = overall if step is None else by_step[step]
    wanted = [state for state in _BY_INTEREST if counts.get(state) and (not states or state in states)]
    total = sum(counts[state] for state in wanted)
    tasks = history.tasks(states, step)
    if limit and total > limit:
        groups = (itertools.islice(history.tasks([state], step), counts[state]) for state in wanted)
        tasks = itertools.islice(itertools.chain.from_iterable(groups), limit)
    while batch := list(itertools.islice(tasks, _BATCH)):
        yield ""
        yield from _task_lines(history, batch, by_step, room.width)
    if limit and total > limit:
        yield f"{total - limit:,} more are not shown: add --all, or choose with --state"


def _counts_by_step(history: History) -> CountsByStep:
    return {name: history.counts(name) for name in history.steps}


def _overall(history: History, by_step: CountsByStep) -> dict[str, int]:
    if history.warnings:  # some tasks may belong to a step whose record is lost
        return history.counts()
    overall: Counter[str] = Counter()
    for counts in by_step.values():
        overall.update(counts)
    return overall


def _heading(history: History, counts: dict[str, int], width: int) -> Iterator[str]:
    run, events = history.run, history.events
    title, tasks = f"run {run.id}  {history.state}", describe_counts(counts)
    lines = [f"{title}  {tasks}"] if len(title) + 2 + len(tasks) <= width else [title, f"  tasks:   {tasks}"]
    yield from (_with_colour(line, history.state) for line in lines)
    yield f"  work:    {shorten(run.title, 500)}"
    if run.options.output:
        yield f"  files:   {printable(run.options.output)}"
    if job := events.get("job"):
        yield f"  job:     {job['job_id']} on {job['system']}"
    if history.reason:
        yield f"  reason:  {printable(history.reason)}"
    if begin := events.get("begin"):
        yield f"  started: {describe_moment(begin['time'])} on {begin['host']}"
        if not history.alive and (end := events.get("end")):
            took = format_duration(end["time"] - begin["time"])
            yield f"  ended:   {describe_moment(end['time'])}, after {took}, with status {end['status']}"
            if end.get("error"):
                yield f"  error:   {printable(end['error'].splitlines()[0])}"
    if (calls := events.get("calls")) and begin and calls["time"] >= begin["time"]:  # not of an earlier epoch
        shown = ("ended", "running", "waiting") if history.alive else ("ended",)
        yield f"  calls:   {', '.join(f'{calls[name]:,} {name}' for name in shown)}"
    if stop := describe_stop(history):
        yield f"  It {stop}. To go on: {resume_command(run)}"


def _step_lines(by_step: CountsByStep, limit: int | None) -> Iterator[str]:
    names = list(by_step)
    if limit and len(names) > limit:
        names = sorted(names, key=lambda name: min(map(_BY_INTEREST.index, by_step[name]), default=99))[
            :limit
        ]
    rows = [["STEP", "TASKS", *(state.upper() for state in STATES)]]
    for name in names:
        counts = by_step[name]
        cells = (f"{counts[state]:,}" if counts.get(state) else "" for state in STATES)
        rows.append([printable(name), f"{sum(counts.values()):,}", *cells])
    yield from columns(rows, right=range(1, len(rows[0])))
    if len(names) < len(by_step):
        yield f"{len(by_step) - len(names):,} more steps are not shown: add --all"


def _task_lines(history: History, tasks: Sequence[Task], by_step: CountsByStep, width: int) -> Iterator[str]:
    lines, apart = _fitted([_TASK_HEADINGS, *map(_task_row, tasks)], width)
    used = max(map(len, lines))
    yield lines[0]
    reason = ""
    for line, task, name in zip(lines[1:], tasks, apart[1:], strict=True):
        previous, reason = reason, explain(history, task, by_step)
        if name:
            yield name
        remark = shorten(history.command(task) or "", max(4, width - used - 2))
        yield f"{_with_colour(line.ljust(used), task.state)}  {remark}".rstrip()
        if reason and (reason != previous or task.state != "pending"):
            yield f"    {reason}"


def _fitted(rows: Sequence[Sequence[str]], width: int) -> tuple[list[str], list[str]]:
    """Lines within `width`, and for each the name that must stand above it, since `logs` needs it whole."""
    lines = list(columns(rows, right=range(4, 9)))
    if max(map(len, lines)) > width:
        rows = [(*row[:_STARTED], "", *row[_STARTED + 1 :]) for row in rows]
        lines = list(columns(rows, right=range(4, 9)))
    if max(map(len, lines)) <= width:
        return lines, [""] * len(rows)
    rest = max(map(len, columns([("", *row[1:]) for row in rows], right=range(4, 9))))
    apart = [row[0] if len(row[0]) > max(len("TASK"), width - rest - 2) else "" for row in rows]
    rows = [(" " if name else row[0], *row[1:]) for row, name in zip(rows, apart, strict=True)]
    return list(columns(rows, right=range(4, 9))), apart


def _task_row(task: Task) -> Sequence[str]:
    seconds = time.time() - task.start if task.state == "running" and task.start else task.seconds
    return (
        printable(task.name),
        task.state,
        task.host or "",
        describe_moment(task.start) if task.start else "",
        "" if seconds is None else format_duration(seconds),
        "" if task.cpu_seconds is None else format_duration(task.cpu_seconds),
        format_size(task.peak_memory) if task.peak_memory else "",
        "" if task.exit_code is None else str(task.exit_code),
        str(task.attempts) if task.attempts > 1 else "",
        printable(f"{task.system}:{task.job_id}") if task.job_id else "",
    )


def _with_colour(line: str, state: str) -> str:
    return line.replace(f"  {state}", f"  {paint(state, state, sys.stdout)}", 1)


def _run_fields(run: Run, state: str, counts: dict[str, int]) -> dict[str, Any]:
    return {
        "id": run.id,
        "state": state,
        "counts": counts,
        "kind": run.kind,
        "work": run.title,
        "created": run.created,
        "output": run.options.output,
    }


def _task_fields(task: Task, reason: str) -> dict[str, Any]:
    return {
        "name": task.name,
        "state": task.state,
        "host": task.host,
        "exit_code": task.exit_code,
        "attempts": task.attempts,
        "system": task.system,
        "job_id": task.job_id,
        "step": task.step or None,
        "start": task.start,
        "seconds": task.seconds,
        "cpu_seconds": task.cpu_seconds,
        "peak_memory": task.peak_memory or None,
        "reason": reason or None,
    }
