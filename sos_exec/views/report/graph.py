"""The steps of a workflow as a drawing, with the chain that decided when it ended."""

from __future__ import annotations

import itertools
from collections import Counter
from graphlib import TopologicalSorter
from typing import NamedTuple

from sos_exec.views.report.attempts import Usage

MOST_STEPS = 300  # more would be no use as a picture
BOX_WIDTH, BOX_HEIGHT = 150, 46
_COLUMN, _ROW = 196, 66


class Box(NamedTuple):
    name: str
    x: int
    y: int
    critical: bool


class Arrow(NamedTuple):
    path: str  # in SVG's notation
    critical: bool


class Drawing(NamedTuple):
    boxes: list[Box]
    arrows: list[Arrow]
    width: int
    height: int


def critical_path(usage: dict[str, Usage]) -> list[str]:
    """From the step that ended last, back through the dependency of each that ended last."""
    path: list[str] = []
    candidates = list(usage)
    while ran := [name for name in candidates if name in usage and usage[name].end]:
        path.append(max(ran, key=lambda name: usage[name].end))
        candidates = list(usage[path[-1]].step.depends)
    return path[::-1]


def draw(usage: dict[str, Usage], path: list[str]) -> Drawing:
    """Each step stands one column to the right of its furthest dependency."""
    parents = {
        name: [parent for parent in used.step.depends if parent in usage] for name, used in usage.items()
    }
    depth: dict[str, int] = {}
    for name in TopologicalSorter(parents).static_order():
        depth[name] = max((depth[parent] + 1 for parent in parents[name]), default=0)
    filled: Counter[int] = Counter()
    boxes = {}
    for name in usage:
        boxes[name] = Box(name, depth[name] * _COLUMN, filled[depth[name]] * _ROW, name in path)
        filled[depth[name]] += 1
    links = set(itertools.pairwise(path))
    arrows = [
        Arrow(_curve(boxes[parent], boxes[name]), (parent, name) in links)
        for name in usage
        for parent in parents[name]
    ]
    arrows.sort(key=lambda arrow: arrow.critical)  # drawn last, so on top
    return Drawing(list(boxes.values()), arrows, len(filled) * _COLUMN, max(filled.values()) * _ROW)


def _curve(parent: Box, child: Box) -> str:
    """An arrow that passes other columns runs in the gap under its own row, not behind their boxes."""
    gap = _COLUMN - BOX_WIDTH
    x, y = parent.x + BOX_WIDTH, parent.y + BOX_HEIGHT // 2
    text = f"M{x},{y}"
    if child.x - x > gap:
        lane = parent.y + (BOX_HEIGHT + _ROW) // 2
        text += f" C{x + gap // 2},{y} {x + gap // 2},{lane} {x + gap},{lane} H{child.x - gap}"
        y = lane
    bend, target = child.x - gap // 2, child.y + BOX_HEIGHT // 2
    return f"{text} C{bend},{y} {bend},{target} {child.x},{target}"
