"""What a run shows on stderr: live lines on a terminal, an occasional plain line elsewhere."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from typing import TYPE_CHECKING

from sos_exec.runs.work import Display
from sos_exec.views.screen import Screen
from sos_exec.views.summary import summary_lines
from sos_exec.views.tasks import describe_task
from sos_exec.views.text import is_terminal

if TYPE_CHECKING:
    from sos_exec.runs.journal import Tally
    from sos_exec.runs.records import Task
    from sos_exec.runs.store import Run
    from sos_exec.views.meter import Meter

_TERMINAL_VARIABLE = "SOS_EXEC_OWNS_TERMINAL"
_FIRST_FRAME = 0.5  # seconds: a shorter run would only flicker
_FIRST_LINE, _LONGEST_PAUSE = 10.0, 600.0  # in a log, the pauses double from the one to the other


def open_display(verbosity: int = 0) -> Display:
    """`verbosity` is -1 for --quiet and 1 for -v."""
    return _Progress(verbosity)


def hand_over_terminal() -> None:
    """Before moving to another host, where stdout is a pipe whatever it is here."""
    if _owns_terminal():
        os.environ[_TERMINAL_VARIABLE] = "1"


class _Progress(Display):
    def __init__(self, verbosity: int) -> None:
        self.quiet = verbosity < 0
        self.verbose = verbosity > 0
        self._given_terminal = bool(os.environ.pop(_TERMINAL_VARIABLE, None)) and is_terminal(sys.stderr)
        self._screen: Screen | None = None
        self._meter: Meter | None = None
        self._next_line = _FIRST_LINE
        self._next_frame = 0.0
        self._frame: list[str] = []

    def draw(self, run: Run, tally: Tally) -> None:
        elapsed = time.monotonic() - tally.started
        # A program or single command is one task, and the terminal is its own.
        if self.quiet or run.kind in ("program", "command") or elapsed < _FIRST_FRAME:
            return
        if self._meter is None:
            from sos_exec.views.meter import Meter

            self._meter = Meter(run, tally)
            if self._given_terminal or _owns_terminal():  # by now the rest of a pipeline has started
                self._screen = Screen(sys.stderr)
        with contextlib.suppress(OSError):  # a run outlives its terminal
            if self._screen is None:
                if elapsed >= self._next_line:
                    self._next_line = elapsed + min(elapsed, _LONGEST_PAUSE)
                    print(self._meter.line(), file=sys.stderr, flush=True)
            elif self._screen.in_foreground() and not _reads_keyboard(run):
                self._redraw(self._screen, self._meter)

    def _redraw(self, screen: Screen, meter: Meter) -> None:
        """Between readings the same lines return, so that busy output does not make them blink."""
        if (began := time.monotonic()) >= self._next_frame:
            self._frame = meter.frame(*screen.size())
            # Thousands of steps make a frame costly, and this thread shares the GIL with the master.
            self._next_frame = began + max(self.interval / 2, 20 * (time.monotonic() - began))
        screen.draw(self._frame)

    def failure(self, task: Task, command: str) -> str:
        return describe_task(task, command)

    def clear(self) -> None:
        if self._screen:
            with contextlib.suppress(OSError):
                self._screen.clear()

    def finish(self, run: Run, tally: Tally, status: int) -> None:
        self.clear()
        if status or not self.quiet:
            lines = summary_lines(run, tally, status, self.verbose)
            with contextlib.suppress(OSError):
                print("".join(f"{line}\n" for line in lines), end="", file=sys.stderr, flush=True)


def _owns_terminal() -> bool:
    from sos_exec.views.pipeline import is_piped_to_terminal

    return is_terminal(sys.stderr) and not is_piped_to_terminal(1)


def _reads_keyboard(run: Run) -> bool:
    return run.file is None and not run.stored and os.isatty(0)
