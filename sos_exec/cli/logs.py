"""`sos-exec logs`."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator

import click

from sos_exec.cli.completion import complete_task
from sos_exec.cli.reading import complete_run, is_over, open_history, ticks
from sos_exec.runs.history import History
from sos_exec.runs.records import STDERR, STDOUT, Task
from sos_exec.views.logs import UNFINISHED, LogWriter, named_tasks
from sos_exec.views.tasks import FAILURES


@click.command(
    "logs",
    epilog="""\b
Examples:
  sos-exec logs 3fa9                 # every failure
  sos-exec logs 3fa9 17 --stdout     # exactly what command 17 printed
  sos-exec logs results/ simulate -f # a whole step, as it runs""",
)
@click.argument("run", metavar="(ID | DIR)", shell_complete=complete_run)
@click.argument("names", metavar="[TASK | STEP]...", nargs=-1, shell_complete=complete_task)
@click.option("-f", "--follow", is_flag=True, help="Keep printing until those tasks, or the run, have ended.")
@click.option("-a", "--all", "everything", is_flag=True, help="Every task, not just the failures.")
@click.option("--stdout", "only_stdout", is_flag=True, help="Only what they wrote to standard output.")
@click.option("--stderr", "only_stderr", is_flag=True, help="Only what they wrote to standard error.")
def command(
    run: str, names: tuple[str, ...], follow: bool, everything: bool, only_stdout: bool, only_stderr: bool
) -> None:
    """Show the output of tasks: by default, of those that failed.

    Each task's standard output comes first and then its standard error, both on our standard output.
    The commands of a list are named 1, 2, 3 and so on.
    """
    history = open_history(run)
    is_single = history.run.kind in ("command", "program")
    for _ in ticks(0.25):  # a stored run has no tasks to name until it begins
        if history.steps or not follow or is_over(history):
            break
        history.refresh()

    def chosen() -> Iterator[Task]:
        if names:
            return itertools.chain.from_iterable([named_tasks(history, name) for name in names])
        return history.tasks(() if everything or is_single else FAILURES)

    streams = [STDOUT, STDERR] if only_stdout == only_stderr else [STDOUT if only_stdout else STDERR]
    is_one_task = is_single or (len(names) == 1 and history.find(names[0]) is not None)
    writer = LogWriter(history, sys.stdout.buffer, streams, headings=not is_one_task)
    for _ in ticks(0.25):
        found = unfinished = False
        for task in chosen():
            writer.write(task, again_later=follow)
            found = True
            unfinished |= task.state in UNFINISHED
        sys.stdout.buffer.flush()
        if not follow or is_over(history) or (names and not unfinished):
            break
        history.refresh()
    if not found:
        click.echo(f"No task of run {history.run.id} has failed. Name a task, or add --all.", err=True)
    elif not writer.has_output:
        click.echo(_why_empty(history), err=True)


def _why_empty(history: History) -> str:
    run = history.run
    if run.kind == "list" and history.state == "completed" and not run.stored and not run.options.output:
        return "No output is kept: a list drops it once all has succeeded. `sos-exec run -o DIR` keeps it."
    return f"No output is recorded{'' if is_over(history) else ' yet'}."
