"""`sos-exec purge`."""

from __future__ import annotations

import sys
import time

import click

from sos_exec.cli.options import Quantity
from sos_exec.cli.reading import complete_run
from sos_exec.core.errors import InputError, SosExecError
from sos_exec.core.units import DAY, parse_duration

ENDED = ("completed", "failed", "aborted", "unknown")
EXAMPLES = """\b
Examples:
  sos-exec purge 3f9a
  sos-exec purge --state completed --age 7d"""


@click.command(epilog=EXAMPLES)
@click.argument("run_ids", metavar="[ID]...", nargs=-1, shell_complete=complete_run)
@click.option(
    "-s",
    "--state",
    "states",
    multiple=True,
    type=click.Choice([*ENDED, "pending"]),
    help="Only runs in this state; repeatable.",
)
@click.option(
    "--age",
    type=Quantity("time", lambda text: parse_duration(text, DAY), zero=True),
    help="Only runs unchanged for this long: 30 (days), 12h.",
)
@click.option("-a", "--all", "everything", is_flag=True, help="Every run that has ended.")
@click.option("--dry", is_flag=True, help="List the runs, and delete nothing.")
def command(
    run_ids: tuple[str, ...], states: tuple[str, ...], age: float | None, everything: bool, dry: bool
) -> None:
    """Delete the records of runs, with the output that is kept in them.

    It never deletes a run that is running or queued, a study's directory, or one given with -o. Stored work
    that has not begun goes only by its ID or with --state pending, since a job may be queued to execute it.
    """
    from sos_exec.runs.control import last_change, purge, state_of
    from sos_exec.runs.store import find_run, load_run, run_paths

    if not (run_ids or states or everything or age is not None):
        raise InputError("say which runs to purge: give IDs, --state, --age or --all")
    named = {run.path: run for run in map(find_run, run_ids)}
    wanted = states or (None if named else ENDED)
    status = 0
    for path in named or sorted(run_paths()):
        try:
            run = named.get(path) or load_run(path)
            if (age and time.time() - last_change(run) < age) or (wanted and state_of(run) not in wanted):
                continue
            if not dry:
                purge(run)
            click.echo(f"{run.id}\t{'would be purged' if dry else 'purged'}")
        except SosExecError as error:
            click.echo(f"sos-exec: {error}", err=True)
            status = error.exit_status
    sys.exit(status)
