"""`sos-exec report`."""

from __future__ import annotations

import gc
import os
import sys

import click

from sos_exec.cli.reading import complete_run, open_history
from sos_exec.core.errors import InputError


@click.command("report", epilog="\b\nExample:\n  sos-exec report 3fa9 -o report.html")
@click.argument("run", metavar="(ID | DIR)", shell_complete=complete_run)
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="Where to write the page; - is standard output.  [default: report-ID.html]",
)
def command(run: str, output: str | None) -> None:
    """Write a run as one HTML page that needs no network.

    It has a timeline for each host and slot, the busy slots over time, the steps with their critical path,
    the cores and memory requested and used, and the failures with their output.
    """
    from sos_exec.views.report.page import render_report

    gc.disable()  # a large run makes millions of tuples, and none is garbage
    history = open_history(run)
    path = output or f"report-{history.run.id}.html"
    if path != "-" and os.path.isfile(path) and os.path.getsize(path) and not path.lower().endswith(".html"):
        raise InputError(f"{path} exists, and only an .html file is replaced. Give -o another name.")
    page = render_report(history).encode(errors="replace")
    if path == "-":
        sys.stdout.buffer.write(page)
        return
    try:
        with open(path, "wb") as file:
            file.write(page)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Give -o another path.") from error
    click.echo(f"Wrote {path}", err=True)
