"""`sos-exec submit`."""

from __future__ import annotations

from typing import Any

import click

from sos_exec.cli.options import EVERY, ArgumentsCommand, given_options, refuse_meaningless, with_options
from sos_exec.core.errors import InputError

EXAMPLES = """\b
Examples:
  sos-exec submit study.yaml -q pbs:long --nodes 5 --walltime 4h
  sos-exec submit -q slurm --nodes 2 --cores-per-node 8 -- mpirun ./solver input.dat
  id=$(sos-exec submit commands.txt --hold)      # then `sos-exec execute $id` in your own job script"""


@click.command(cls=ArgumentsCommand, epilog=EXAMPLES)
@click.argument(
    "file",
    metavar="(FILE [-- ARGS] | -- COMMAND...)",
    required=False,
    type=click.Path(readable=False, allow_dash=True),
)
@with_options(EVERY, without=("hosts", "trunk_size"))
@click.option("--hold", is_flag=True, help="Only store the work, for `execute`.")
@click.option("--dry", is_flag=True, help="Print the job script, and store nothing.")
def command(file: str | None, arguments: list[str], hold: bool, dry: bool, **values: Any) -> None:
    """Store work as it is now, print its id, and hand it to a batch system as one job.

    FILE is as for `run`. A COMMAND runs once, on the job's first host, holding all its slots; given as one
    word, it is a line for the shell.
    """
    from sos_exec.runs.kinds import find_input
    from sos_exec.runs.store import new_run
    from sos_exec.runs.submitting import job_script, submit

    if not (file or "".join(arguments).strip()):
        raise InputError("nothing to submit: give a FILE, or a command after --")
    if hold and (dry or values["queue"] or values["nodes"] or values["cores_per_node"]):
        raise InputError("--hold makes no job, so -q, --nodes, --cores-per-node and --dry do not apply")
    kind, source = find_input(file) if file else ("command", None)
    if arguments and kind not in ("program", "command"):
        raise InputError(f"give {file} or a command after --, not both")
    refuse_meaningless(kind, values, queued=True)
    path = source if isinstance(source, str) else None
    run = new_run(kind, given_options(values), file=path, arguments=arguments, stored=True)
    if dry:
        click.echo(job_script(run, source), nl=False)
        return
    job = submit(run, source, hold)
    click.echo(run.id)
    if job:
        click.echo(f"sos-exec: submitted as {job}", err=True)
