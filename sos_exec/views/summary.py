"""A run's closing words: how it went, what failed, where the logs are, and how to go on."""

from __future__ import annotations

import itertools
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sos_exec.core.errors import HostError
from sos_exec.core.units import format_duration
from sos_exec.runs.history import History
from sos_exec.runs.records import STDERR
from sos_exec.views.tasks import FAILURES, describe_stop, describe_task, resume_command
from sos_exec.views.text import describe_counts, paint, printable

if TYPE_CHECKING:
    from sos_exec.runs.journal import Tally
    from sos_exec.runs.store import Run

_MOST_FAILURES = 10


def summary_lines(run: Run, tally: Tally, status: int, verbose: bool) -> Iterator[str]:
    counts = tally.counts()
    elapsed = format_duration(time.monotonic() - tally.started)
    speaks_for_itself = run.kind in ("program", "command") and not verbose
    if not status:
        if not speaks_for_itself:
            yield f"run {run.id}: {paint(describe_counts(counts), 'completed', sys.stderr)} in {elapsed}"
            yield from _results(run)
        return

    history = History(run)
    stop = describe_stop(history)
    if history.events.get("end", {}).get("reason") == "pipe" or (speaks_for_itself and not stop):
        return
    verdict = paint(stop or "failed", history.state, sys.stderr)
    yield f"run {run.id} {verdict} after {elapsed}: {describe_counts(counts)}"
    failed = sum(counts.get(state, 0) for state in FAILURES)
    if failed:
        yield from _failures(history, failed)
    yield from _results(run)
    if failed:
        yield f"To see what failed:   sos-exec logs {run.id}"
    other_hosts = " [-j HOSTS...]" if status == HostError.exit_status else ""
    yield f"To run what is left:  {resume_command(run)}{other_hosts}"


def _results(run: Run) -> Iterator[str]:
    if run.kind == "workflow" and run.options.output:
        yield f"Its files are in:     {printable(run.options.output)}"


def _failures(history: History, count: int) -> Iterator[str]:
    for task in itertools.islice(history.tasks(FAILURES), min(count, _MOST_FAILURES)):
        yield f"  {describe_task(task, history.command(task))}"
        if task.log and (log := history.output(task, STDERR)):
            yield f"    log: {printable(log.path)}"
    if count > _MOST_FAILURES:
        yield f"  and {count - _MOST_FAILURES:,} more: sos-exec status {history.run.id} --state failed --all"
