"""Filling in page.html."""

from __future__ import annotations

import itertools
import re
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jinja2

from sos_exec.core.units import format_duration, format_size
from sos_exec.core.words import counted
from sos_exec.runs.history import History
from sos_exec.runs.output import tail
from sos_exec.runs.records import STDERR, STDOUT, Task
from sos_exec.views.report import graph
from sos_exec.views.report.attempts import Attempts, read_attempts
from sos_exec.views.report.timeline import lay_out, utilisation
from sos_exec.views.tasks import FAILURES, describe_stop, describe_task
from sos_exec.views.text import describe_counts, shorten

_MOST_FAILURES = 100
_MOST_COMMANDS = 10_000  # bars that carry their command's text
_MOST_STEP_ROWS = 1000
_TAIL = 4096  # bytes of each stream of a failure
_TERMINAL_CODES = r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]"


class Failure(NamedTuple):
    heading: str
    texts: dict[str, str]  # by what each is


def render_report(history: History) -> str:
    attempts = read_attempts(history)
    counts = history.counts()
    path = graph.critical_path(attempts.usage) if len(attempts.usage) > 1 else []
    timeline = _timeline(history, attempts)
    slots = sum(host.slots for host in timeline["hosts"])
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters.update(
        duration=format_duration, size=format_size, counts=describe_counts, counted=counted, shorten=shorten
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    usage = list(attempts.usage.values())[:_MOST_STEP_ROWS]
    return environment.get_template("page.html").render(
        history=history,
        run=history.run,
        stop=describe_stop(history),
        began=time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(history.began or history.run.created)),
        counts=counts,
        attempts=attempts,
        timeline=timeline,
        slots=slots,
        busy=sum(timeline["busy"]) / len(timeline["busy"]) / slots if slots else 0,
        path=path,
        graph=graph,
        drawing=graph.draw(attempts.usage, path) if 1 < len(attempts.usage) <= graph.MOST_STEPS else None,
        usage=usage,
        step_counts={
            name: history.counts(name) if name and name in history.steps else {} if name else counts
            for name in (used.step.name for used in usage)
        },
        failed=(failed := sum(counts.get(state, 0) for state in FAILURES)),
        failures=list(_failures(history, min(failed, _MOST_FAILURES))),
    )


def _timeline(history: History, attempts: Attempts) -> dict[str, Any]:
    """What page.js draws."""
    hosts, bars = lay_out(attempts.spans, {name: host["slots"] for name, host in history.hosts.items()})
    commands = (
        {bar.name: history.command(Task(bar.name)) for bar in bars} if len(bars) <= _MOST_COMMANDS else {}
    )
    return {
        "length": attempts.length,
        "resumes": attempts.resumes,
        "hosts": hosts,
        "steps": list(attempts.usage),
        "busy": [round(slots, 3) for slots in utilisation(attempts.spans, attempts.length)],
        "bars": [(*bar[:2], round(bar.start, 4), round(bar.end, 4), *bar[4:]) for bar in bars],
        "commands": {name: shorten(text, 200) for name, text in commands.items() if text},
    }


def _failures(history: History, count: int) -> Iterator[Failure]:
    for task in itertools.islice(history.tasks(FAILURES), count):
        command = history.command(task) or ""
        heading = describe_task(task, command)
        texts = {} if command in heading else {"command": command[:_TAIL]}
        for stream, label in ((STDERR, "stderr"), (STDOUT, "stdout")):
            if piece := history.output(task, stream):
                data = tail(piece, _TAIL)
                texts[f"the end of {label}" if len(data) == _TAIL else label] = data.decode(errors="replace")
        plain = {label: re.sub(_TERMINAL_CODES, "", text) for label, text in texts.items() if text}
        yield Failure(heading, plain)
