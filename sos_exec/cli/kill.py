"""`sos-exec kill`."""

from __future__ import annotations

import sys

import click

from sos_exec.cli.reading import complete_run
from sos_exec.core.errors import SosExecError

EXAMPLES = """\b
Example:
  sos-exec kill 3f9a"""


@click.command(epilog=EXAMPLES)
@click.argument("run_ids", metavar="ID...", nargs=-1, required=True, shell_complete=complete_run)
def command(run_ids: tuple[str, ...]) -> None:
    """Stop runs and cancel their batch jobs, from any host that sees the files.

    Tasks get SIGTERM, and SIGKILL five seconds later. Finished work stays, for `resume`.
    """
    from sos_exec.runs.control import ask_to_stop, finish_killing, state_of
    from sos_exec.runs.store import find_run

    status = 0
    runs = [find_run(word) for word in run_ids]
    for run, epoch in [(run, ask_to_stop(run)) for run in runs]:  # all at once: each may take its grace
        try:
            if not finish_killing(run, epoch):
                click.echo(f"sos-exec: run {run.id} was not running", err=True)
            click.echo(f"{run.id}\t{state_of(run)}")
        except SosExecError as error:
            click.echo(f"sos-exec: {error}", err=True)
            status = error.exit_status
    sys.exit(status)
