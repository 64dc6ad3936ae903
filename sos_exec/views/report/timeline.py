"""Placing a run's attempts on slots and in time.

The journal names an attempt's host but not its slots: each gets the lowest that are free at its start.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sos_exec.views.text import natural_order

MOST_BARS = 150_000  # beyond this, neighbouring successes share a bar, so that the page stays small
_SLICES = 300  # of the utilisation curve
_ROUNDING = 0.001  # seconds of apparent overlap that the journal's rounded times can cause


class Span(NamedTuple):
    """One attempt's time on one host, in seconds from the start of the timeline."""

    start: float
    end: float
    cores: int
    step: int
    state: str
    name: str


class Bar(NamedTuple):
    slot: int  # the first, counted over all hosts
    slots: int
    start: float
    end: float
    step: int
    state: str
    name: str
    tasks: int = 1


class HostRows(NamedTuple):
    name: str
    first: int
    slots: int


def lay_out(spans: dict[str, list[Span]], slots: dict[str, int]) -> tuple[list[HostRows], list[Bar]]:
    """`spans` and `slots` are by host."""
    everything = sum(map(len, spans.values()))
    busy = sum(span.end - span.start for host in spans.values() for span in host)
    grain = 3 * busy / MOST_BARS if everything > MOST_BARS else 0.0
    hosts: list[HostRows] = []
    bars: list[Bar] = []
    first = 0
    for name in sorted(slots | spans, key=natural_order):
        placed = list(_merge(_place(sorted(spans.get(name, ())), first), grain))
        height = max([slots.get(name, 0), *(bar.slot + bar.slots - first for bar in placed)])
        if height:
            hosts.append(HostRows(name, first, height))
        bars += placed
        first += height
    return hosts, bars


def _place(spans: Sequence[Span], first: int) -> Iterator[Bar]:
    free: list[int] = []
    held: list[tuple[float, list[int]]] = []
    unused = itertools.count(first)
    for start, end, cores, step, state, name in spans:
        while held and held[0][0] <= start + _ROUNDING:
            for slot in heapq.heappop(held)[1]:
                heapq.heappush(free, slot)
        if cores == 1:  # nearly all of a huge run
            slot = heapq.heappop(free) if free else next(unused)
            heapq.heappush(held, (end, [slot]))
            yield Bar(slot, 1, start, end, step, state, name)
            continue
        taken = [heapq.heappop(free) if free else next(unused) for _ in range(cores)]
        heapq.heappush(held, (end, taken))
        lowest = taken[0]
        for slot, following in zip(taken, [*taken[1:], -1], strict=True):
            if following != slot + 1:
                yield Bar(lowest, slot - lowest + 1, start, end, step, state, name)
                lowest = following


def _merge(bars: Iterator[Bar], grain: float) -> Iterator[Bar]:
    """Joins a slot's successive successes of one step, up to `grain` seconds of them."""
    groups: dict[int, tuple[Bar, float, float, int]] = {}  # by slot: first bar, end, seconds at work, tasks
    for bar in bars:
        seconds = bar.end - bar.start
        if group := groups.get(bar.slot):
            head, end, worked, tasks = group
            alike = head.state == bar.state == "completed" and head.step == bar.step
            if alike and head.slots == bar.slots and worked + seconds < grain and bar.start - end < grain:
                groups[bar.slot] = head, bar.end, worked + seconds, tasks + 1
                continue
            yield head._replace(end=end, tasks=tasks) if tasks > 1 else head
        groups[bar.slot] = bar, bar.end, seconds, 1
    yield from (head._replace(end=end, tasks=tasks) for head, end, _, tasks in groups.values())


def utilisation(spans: dict[str, list[Span]], length: float) -> list[float]:
    """The mean number of busy slots in each equal slice of the timeline."""
    scale = _SLICES / length
    parts = [0.0] * (_SLICES + 1)  # of the slices in which spans start and end
    steps = [0] * (_SLICES + 1)  # changes in the number of slots that are busy for whole slices
    for span in itertools.chain.from_iterable(spans.values()):
        start, end, cores = span.start * scale, span.end * scale, span.cores
        steps[int(start)] += cores
        steps[int(end)] -= cores
        parts[int(start)] -= cores * (start % 1)
        parts[int(end)] += cores * (end % 1)
    return [whole + part for whole, part in zip(itertools.accumulate(steps), parts, strict=True)][:_SLICES]
