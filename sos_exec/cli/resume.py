"""`sos-exec resume`."""

from __future__ import annotations

import os
import sys
from typing import Any

import click

from sos_exec.cli.options import (
    EVERY,
    FIXED_AT_START,
    HostWordsCommand,
    given_options,
    with_options,
    with_verbosity,
)
from sos_exec.cli.reading import complete_run

EXAMPLES = """\b
Examples:
  sos-exec resume 3f9a > results.txt
  sos-exec resume study_out -j node4:8 node5:8"""


@click.command(cls=HostWordsCommand, epilog=EXAMPLES)
@click.argument("run_id", metavar="ID|DIR", shell_complete=complete_run)
@with_options(EVERY, without=FIXED_AT_START)
@click.option("--detach", is_flag=True, help="Print the run's id, and carry on after logout.")
@with_verbosity
def command(run_id: str, detach: bool, verbose: bool, quiet: bool, **values: Any) -> None:
    """Continue a run that failed or was stopped.

    It reads the original file again, and runs what has not succeeded or has been edited since. A command
    list prints its whole output. Options given here replace the recorded ones, for this once.
    """
    from sos_exec.cli.launching import any_reads_input, choose_or_move, continued, launch_again
    from sos_exec.runs.store import find_run
    from sos_exec.systems.allocation import choose_hosts, find_allocation

    with_input = any_reads_input([run_id])
    choice = choose_or_move(given_options(values), with_input) if values["hosts"] else None
    run = continued(find_run(run_id), values)
    if choice is None and find_allocation(os.environ):
        choice = choose_hosts((), os.environ)
    os.environ.update(run.environment)
    if run.kind == "program":  # it runs in this process, which has read the variable already
        sys.path[:0] = filter(None, run.environment.get("PYTHONPATH", "").split(os.pathsep))
    choice = choice or choose_or_move(run.options, with_input)
    sys.exit(launch_again(run, choice, verbose - quiet, original=True, detach=detach).status)
