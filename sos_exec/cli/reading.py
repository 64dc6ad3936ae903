"""What the commands that only look at a run have in common."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from sos_exec.runs.control import is_live, read_history
from sos_exec.runs.history import History
from sos_exec.runs.store import MARKER, find_run, run_paths

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


def complete_run(context: click.Context, parameter: click.Parameter, start: str) -> list[CompletionItem]:
    import glob

    from click.shell_completion import CompletionItem

    ids = sorted(name for name in map(os.path.basename, run_paths()) if name.startswith(start))
    directories = sorted(map(os.path.dirname, glob.glob(f"{glob.escape(start)}*/{MARKER}")))
    return [CompletionItem(word) for word in ids + directories] or [CompletionItem(start, type="dir")]


def open_history(word: str) -> History:
    history = read_history(find_run(word))
    warn(history.warnings)
    return history


def warn(warnings: list[str]) -> None:
    for warning in warnings:
        click.echo(f"sos-exec: warning: {warning}", err=True)


def ticks(interval: float) -> Iterator[None]:
    """At once, then for ever. A slow turn lengthens the pause, so a huge run is watched at little cost."""
    while True:
        began = time.monotonic()
        yield
        time.sleep(max(interval, 2 * (time.monotonic() - began)))


def is_over(history: History) -> bool:
    return history.state != "pending" and not is_live(history)
