"""`sos-exec wait`."""

from __future__ import annotations

import sys
import time

import click

from sos_exec.cli.options import TIME
from sos_exec.cli.reading import complete_run

STILL_RUNNING = 124  # as with timeout(1)
EXAMPLES = """\b
Example:
  id=$(sos-exec run study.yaml --detach)
  sos-exec wait $id && echo done"""


@click.command(epilog=EXAMPLES)
@click.argument("run_ids", metavar="ID...", nargs=-1, required=True, shell_complete=complete_run)
@click.option("--timeout", type=TIME, help=f"Give up after this long, with status {STILL_RUNNING}.")
def command(run_ids: tuple[str, ...], timeout: float | None) -> None:
    """Wait for runs to end, and exit with the first status that is not 0.

    A run whose master died counts as status 1. Stored work is waited for until someone has executed it.
    """
    from sos_exec.runs.control import has_jobs, has_master, state_of, wait_for
    from sos_exec.runs.store import find_run

    started, status = time.monotonic(), 0
    for run in [find_run(word) for word in run_ids]:
        if not has_master(run) and not has_jobs(run) and state_of(run) == "pending":
            click.echo(f"sos-exec: waiting for someone to run `sos-exec execute {run.id}`", err=True)
        history = wait_for(run, timeout and timeout - (time.monotonic() - started))
        if history is None:
            click.echo(f"sos-exec: run {run.id} has not ended", err=True)
            sys.exit(STILL_RUNNING)
        for warning in history.warnings:
            click.echo(f"sos-exec: {warning}", err=True)
        if history.state != "completed":
            click.echo(f"sos-exec: run {run.id} ended as {history.state}: sos-exec status {run.id}", err=True)
            status = status or history.exit_status or 1
    sys.exit(status)
