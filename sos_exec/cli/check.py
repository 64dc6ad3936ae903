"""`sos-exec check`."""

from __future__ import annotations

import os
import sys
import tempfile

import click

from sos_exec.core.words import counted
from sos_exec.runs.options import Options
from sos_exec.runs.store import new_run
from sos_exec.runs.study.memory import Memory
from sos_exec.runs.study.planning import plan_run
from sos_exec.runs.study.routes import Routes


@click.command(
    "check",
    epilog="""\b
Examples:
  sos-exec check study.yaml
  sos-exec check study.yaml --pgen sample.py --pargs trials:50""",
)
@click.argument("file", type=click.Path())
@click.option("--pgen", type=click.Path(resolve_path=True), help="Take the parameters from this Python file.")
@click.option("--pargs", metavar="KEY:VALUE", multiple=True, help="An argument for the generator.")
@click.option("-c", "--config", type=click.Path(resolve_path=True), help="A further configuration file.")
def command(file: str, pgen: str | None, pargs: tuple[str, ...], config: str | None) -> None:
    """Look for mistakes in a workflow. Nothing is run or written.

    Every mistake is listed with its line. The status is 2 if there is any; warnings leave it 0.
    """
    named = (file + suffix for suffix in ("", ".yaml", ".yml"))
    file = next(filter(os.path.isfile, named), file)
    sys.dont_write_bytecode = True
    with tempfile.TemporaryDirectory() as scratch:  # for whatever a generator writes
        options = Options(pgen=pgen, pargs=pargs, config=config, output=scratch if pgen else None)
        run = new_run("workflow", options, file=file)
        plan = plan_run(run, file, Memory(), Routes(options))
    for warning in plan.warnings:
        click.echo(warning, err=True)
    click.echo(f"{file}: {counted(len(plan.steps), 'step')}, {counted(len(plan.instances), 'instance')}")
