"""Text for terminals and logs: colour, columns, and other people's characters."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TextIO

import click

from sos_exec.runs.records import STATES

_COLOURS = {
    "completed": "green",
    "running": "cyan",
    "submitted": "blue",
    "failed": "red",
    "unknown": "magenta",
    "skipped": "yellow",
    "aborted": "yellow",
}
_WIDEST_COLUMN = 60  # a longer cell pushes its own row out of line, not every row


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def paint(text: str, state: str, stream: TextIO) -> str:
    """In the colour of that state, if the stream shows colour."""
    if state in _COLOURS and is_terminal(stream) and not os.environ.get("NO_COLOR"):
        return click.style(text, fg=_COLOURS[state])
    return text


def printable(text: str) -> str:
    """One line that cannot steer a terminal or upset an encoder."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def shorten(text: str, width: int) -> str:
    text = printable(text[: width + 1])
    return text if len(text) <= width else f"{text[: width - 3]}..."


def columns(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> Iterator[str]:
    """Aligned lines. The first row is the heading; a column with nothing under it is left out."""
    layout = []
    for number in range(len(rows[0])):
        lengths = [len(row[number]) for row in rows]
        if len(rows) == 1 or any(lengths[1:]):
            layout.append(
                f"{{{number}:{'>' if number in right else '<'}{min(max(lengths), _WIDEST_COLUMN)}}}"
            )
    template = "  ".join(layout)
    return (template.format(*row).rstrip() for row in rows)


def natural_order(name: str) -> list[str]:
    """A sort key that puts node2 before node10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split("([0-9]+)", name)]


def describe_counts(counts: Mapping[str, int]) -> str:
    """`3 completed, 1 failed`."""
    order = ("completed", *(state for state in STATES if state != "completed"))
    return ", ".join(f"{counts[state]:,} {state}" for state in order if counts.get(state)) or "no tasks"


def describe_moment(moment: float) -> str:
    """The time if it is today, else the date too."""
    then = time.localtime(moment)
    return time.strftime("%H:%M:%S" if then[:3] == time.localtime()[:3] else "%Y-%m-%d %H:%M", then)
