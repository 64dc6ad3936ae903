"""`sos-exec status`."""

from __future__ import annotations

import io
import shutil
import sys
from collections.abc import Iterable
from typing import cast

import click

from sos_exec.cli.completion import complete_step
from sos_exec.cli.reading import complete_run, is_over, open_history, ticks, warn
from sos_exec.core.errors import InputError
from sos_exec.core.words import did_you_mean
from sos_exec.runs.history import History
from sos_exec.runs.records import STATES
from sos_exec.systems.config import home_directory
from sos_exec.views import status
from sos_exec.views.screen import Screen
from sos_exec.views.text import is_terminal

_MOST_ROWS = 40
_WIDTH_OF_A_FILE = 10_000  # so that each task is one line, for grep


@click.command(
    "status",
    epilog="""\b
Examples:
  sos-exec status
  sos-exec status 3fa9 --state failed --state running
  sos-exec status results/ --watch""",
)
@click.argument("run", metavar="[ID | DIR]", required=False, shell_complete=complete_run)
@click.option(
    "-s",
    "--state",
    "states",
    multiple=True,
    metavar="STATE",
    type=click.Choice(STATES, case_sensitive=False),
    help=f"Only the runs or tasks in this state; may be repeated. One of {', '.join(STATES)}.",
)
@click.option("--step", metavar="NAME", shell_complete=complete_step, help="Only the tasks of this step.")
@click.option("-a", "--all", "everything", is_flag=True, help=f"Every row, not just {_MOST_ROWS}.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every row.")
@click.option("-w", "--watch", is_flag=True, help="Keep it up to date until the run ends, or Ctrl-C.")
def command(
    run: str | None, states: tuple[str, ...], step: str | None, everything: bool, as_json: bool, watch: bool
) -> None:
    """List the runs, or show one run's steps and tasks.

    Works from any host that sees the run's files. An id may be shortened to any unique start.
    """
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")  # the locale may lack a letter
    history = None if run is None else open_history(run)
    if step is not None:
        _check_step(history, step)
    screen = Screen(sys.stdout) if watch and not as_json and is_terminal(sys.stdout) else None
    rows = None if everything else _MOST_ROWS

    for turn, _ in enumerate(ticks(1 if screen else 5)):
        if history and turn:
            history.refresh()
        is_last = not watch or bool(history and is_over(history))
        if history and as_json:
            sys.stdout.writelines(status.run_json(history, states, step))
        else:
            width = shutil.get_terminal_size().columns if is_terminal(sys.stdout) else _WIDTH_OF_A_FILE
            room = status.Room(width, rows, screen.size()[1] if screen and not is_last else None)
            if history:
                _show(status.run_lines(history, states, step, room), screen, is_last)
            else:
                _show(_run_list(states, as_json, room, not turn), screen, is_last)
        sys.stdout.flush()
        if is_last:
            return


def _check_step(history: History | None, step: str) -> None:
    if history is None:
        raise InputError("--step needs a run: sos-exec status ID --step NAME")
    if step not in history.steps:
        raise InputError(
            f"run {history.run.id} has no step {step!r}{did_you_mean(step, history.steps)}. "
            "Without --step, its steps are listed."
        )


def _run_list(states: tuple[str, ...], as_json: bool, room: status.Room, is_first: bool) -> Iterable[str]:
    listed, warnings = status.list_runs(states)
    if is_first:
        warn(warnings)
    if as_json:
        return [status.runs_json(listed)]
    if not listed and is_first:
        click.echo(f"No {'such ' if states else ''}runs are recorded in {home_directory()}.", err=True)
    return status.runs_lines(listed, room) if listed else []


def _show(lines: Iterable[str], screen: Screen | None, is_last: bool) -> None:
    if screen and not is_last:
        screen.draw(list(lines))
        return
    if screen:
        screen.clear()
    sys.stdout.writelines(f"{line}\n" for line in lines)
