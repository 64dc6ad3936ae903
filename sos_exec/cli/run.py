"""`sos-exec run`."""

from __future__ import annotations

import sys
from typing import Any

import click

from sos_exec.cli.options import (
    EVERY,
    ArgumentsCommand,
    given_options,
    refuse_meaningless,
    with_options,
    with_verbosity,
)
from sos_exec.core.errors import InputError

EXAMPLES = """\b
Examples:
  sos-exec run study.yaml -j node1:4 node2:4
  sos-exec run commands.txt -j 8 --keep-order > results.txt
  printf 'gzip %q\\n' *.fastq | sos-exec run -
  sos-exec run simulate.py -j @hostfile -- --samples 1000"""


@click.command(cls=ArgumentsCommand, epilog=EXAMPLES)
@click.argument("file", metavar="FILE [-- ARGS]", type=click.Path(readable=False, allow_dash=True))
@with_options(EVERY)
@click.option("--dry", is_flag=True, help="Show what would run, and run nothing.")
@click.option("--detach", is_flag=True, help="Print the run's id, and carry on after logout.")
@with_verbosity
def command(
    file: str, arguments: list[str], dry: bool, detach: bool, verbose: bool, quiet: bool, **values: Any
) -> None:
    """Run FILE now, from the start.

    A .yaml or .yml file is a workflow, and a .py file a Python program, which is given ARGS. Any other file,
    or - for standard input, holds one shell command on each line.
    """
    from sos_exec.cli.launching import choose_or_move, launch
    from sos_exec.runs.kinds import find_input, preview, reads_input
    from sos_exec.runs.store import new_run, save_run

    options = given_options(values)
    choice = None if dry else choose_or_move(options, reads_input(file))
    kind, source = find_input(file)
    refuse_meaningless(kind, values, options.queued)
    if arguments and kind != "program":
        raise InputError(f"only a Python program takes arguments after --, and {file} is not one")
    if options.queued and kind == "program":
        raise InputError(f"a Python program is one job: use `sos-exec submit {file} -q {options.queue}`")
    run = new_run(kind, options, file=source if isinstance(source, str) else None, arguments=arguments)
    if choice is None:
        return preview(run, source)
    save_run(run)
    if detach and isinstance(source, int):  # whatever feeds it may not outlive the logout
        from sos_exec.runs.kinds import keep_copy

        source = keep_copy(run, source)
    sys.exit(launch(run, choice, source, verbose - quiet, new=True, detach=detach).status)
