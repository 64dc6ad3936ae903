"""The progress bar of `Executor.map`."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


class _Bar(tqdm):  # type: ignore[type-arg]
    """Text, which every notebook front end can redraw; a widget would need ipywidgets."""

    monitor_interval = 0  # tqdm's watcher thread would outlive the map
    _lock = threading.RLock()  # and its default lock would make a semaphore in shared memory


def with_bar(results: Iterator[T], total: int | None) -> Iterator[T]:
    """Yields the results while a bar counts them in a terminal or notebook. A log file gets no bar."""
    shown = "ipykernel" in sys.modules or sys.stderr.isatty()
    with _Bar(results, total=total, unit=" calls", miniters=1, dynamic_ncols=True, disable=not shown) as bar:
        yield from bar
