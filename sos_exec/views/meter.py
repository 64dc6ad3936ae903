"""A running run's counts, rate and time left, as a frame for a terminal or a line for a log."""

from __future__ import annotations

import sys
import time
from collections import Counter, defaultdict, deque
from typing import TYPE_CHECKING, NamedTuple

from sos_exec.core.units import format_duration
from sos_exec.views.text import columns, natural_order, paint, shorten

if TYPE_CHECKING:
    from sos_exec.runs.journal import Tally
    from sos_exec.runs.store import Run

_COLUMN_OF = {"completed": "done", "running": "running", "submitted": "queued", "skipped": "skipped"}
_COLUMNS = ("done", "running", "queued", "failed", "skipped", "waiting")
_WIDEST_BAR, _WIDEST_NAME = 30, 24


class Reading(NamedTuple):
    """Tasks by column."""

    overall: Counter[str]
    steps: dict[str, Counter[str]]
    hosts: dict[str, Counter[str]]
    fraction: float
    pace: str  # the rate and the time left, once they are known


class Meter:
    def __init__(self, run: Run, tally: Tally) -> None:
        self._run = run
        self._tally = tally
        # When the count of ended tasks changed, and to what: half a minute of a fast run, more of a slow one.
        self._samples = deque([(tally.started, 0)], maxlen=120)

    def line(self) -> str:
        reading = self._read()
        counts = ", ".join(f"{reading.overall[name]:,} {name}" for name in _COLUMNS if reading.overall[name])
        return f"run {self._run.id} after {self._elapsed()}: {counts or 'no tasks yet'}{reading.pace}"

    def frame(self, width: int, height: int) -> list[str]:
        reading = self._read()
        label = f"run {self._run.id}"
        words = f"{int(100 * reading.fraction):>3}% in {self._elapsed()}{reading.pace}"
        bar_width = max(0, min(_WIDEST_BAR, width - len(label) - max(len(words), 36) - 3))
        filled = int(bar_width * reading.fraction)
        full, empty = "█░" if sys.stderr.encoding.lower().startswith("utf") else "#-"
        bar = paint(full * filled, "failed" if reading.overall["failed"] else "completed", sys.stderr)

        hosts = {name: reading.hosts[name] for name in sorted(reading.hosts, key=natural_order)}
        room = max(2, (height // 2 - 3) // 2)
        rows = [["", *_COLUMNS], _row("all", reading.overall)]
        rows += _busiest("step", reading.steps, room) if len(reading.steps) > 1 else []
        rows += _busiest("host", hosts, room) if len(hosts) > 1 else []
        return [f"{label} {bar}{empty * (bar_width - filled)} {words}", *columns(rows, right=range(1, 7))]

    def _elapsed(self) -> str:
        return format_duration(round(time.monotonic() - self._tally.started))

    def _read(self) -> Reading:
        tally = self._tally
        sizes, ended = tally.sizes.copy(), dict.copy(tally.ended)
        steps = {step: Counter(done=tally.earlier.get(step, 0)) for step in sizes}
        hosts: dict[str, Counter[str]] = defaultdict(
            Counter, {host: Counter() for host in tally.slots.copy()}
        )
        for (step, state, host), count in (*ended.items(), *Counter(tally.active.copy().values()).items()):
            column = _COLUMN_OF.get(state, "failed")
            steps.setdefault(step, Counter())[column] += count
            if host:
                hosts[host][column] += count
        overall: Counter[str] = Counter()
        for step, counts in steps.items():
            counts["waiting"] = max(0, sizes.get(step, 0) - counts.total())
            overall.update(counts)
        left = overall["waiting"] + overall["queued"] + overall["running"]
        ran = sum(count for (_, state, _), count in ended.items() if state != "skipped")
        fraction = 1 - left / overall.total() if overall.total() else 0
        return Reading(overall, steps, hosts, fraction, self._pace(ran, left))

    def _pace(self, ran: int, left: int) -> str:
        now = time.monotonic()
        if ran != self._samples[-1][1]:
            self._samples.append((now, ran))
        since, before = self._samples[0]
        rate = (ran - before) / (now - since)
        if rate <= 0:
            return ""
        amount, unit = (
            (rate, "s") if rate >= 1 else (rate * 60, "min") if rate >= 1 / 60 else (rate * 3600, "h")
        )
        speed = f", {amount:,.{0 if amount >= 10 else 1}f}/{unit}"
        return f"{speed}, {format_duration(max(1, round(left / rate)))} left" if left else speed


def _row(label: str, counts: Counter[str]) -> list[str]:
    always = ("done", "running", "failed", "waiting") if label == "all" else ()
    return [label, *(f"{counts[name]:,}" if counts[name] or name in always else "" for name in _COLUMNS)]


def _busiest(noun: str, groups: dict[str, Counter[str]], room: int) -> list[list[str]]:
    """Rows in their own order. If not all fit, those at work are shown and the rest are summed."""
    shown = set(groups)
    if len(groups) > room:

        def idleness(name: str) -> list[bool]:
            return [not groups[name][column] for column in ("running", "queued", "failed", "waiting")]

        shown = set(sorted(groups, key=idleness)[: room - 1])
    rows = [_row(f"{noun} {shorten(name, _WIDEST_NAME)}", groups[name]) for name in groups if name in shown]
    rest: Counter[str] = Counter()
    for name in groups.keys() - shown:
        rest.update(groups[name])
    return [*rows, _row(f"{len(groups) - len(shown):,} more {noun}s", rest)] if len(groups) > room else rows
