"""`sos-exec execute`."""

from __future__ import annotations

import sys
from typing import Any

import click

from sos_exec.cli.options import (
    EVERY,
    FIXED_AT_START,
    QUEUEING,
    HostWordsCommand,
    given_options,
    with_options,
    with_verbosity,
)
from sos_exec.cli.reading import complete_run
from sos_exec.core.errors import InputError, SosExecError

EXAMPLES = """\b
Example:
  id=$(sos-exec submit commands.txt --hold)
  sos-exec execute $id              # in a job script: uses the whole allocation
  sos-exec execute $id -j node1 node2"""


@click.command(cls=HostWordsCommand, epilog=EXAMPLES)
@click.argument("run_ids", metavar="ID...", nargs=-1, required=True, shell_complete=complete_run)
@with_options(EVERY, without=FIXED_AT_START + QUEUEING)
@with_verbosity
def command(run_ids: tuple[str, ...], verbose: bool, quiet: bool, **values: Any) -> None:
    """Run stored work, as it was when submitted and in the directory where that was.

    Run again, it does only what has not succeeded. Several IDs run one after another, and the first status
    that is not 0 is the command's.
    """
    from sos_exec.cli.launching import any_reads_input, choose_or_move, continued, launch_again
    from sos_exec.runs.recording import Ending
    from sos_exec.runs.store import find_run

    choice = choose_or_move(given_options(values), any_reads_input(run_ids))
    runs = [continued(find_run(word), {**values, "queue": "none"}) for word in run_ids]
    for run in runs[:-1]:
        if run.kind == "program":  # the modules that it imports would stand in for the next one's
            raise InputError(
                f"run {run.id} is a Python program, which runs in this process: execute it last, or alone"
            )
    status = 0
    for run in runs:
        try:
            ended = launch_again(run, choice, verbose - quiet, original=False)
        except SosExecError as error:
            click.echo(f"sos-exec: {error}", err=True)
            ended = Ending(error.exit_status, stopped=False)
        if ended.stopped:
            sys.exit(ended.status)
        status = status or ended.status
    sys.exit(status)
