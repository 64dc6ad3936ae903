"""What `run`, `resume` and `execute` share: choosing hosts, moving to the first, and starting an epoch."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from sos_exec.cli.options import given_options, refuse_meaningless
from sos_exec.core.errors import InputError
from sos_exec.engine.remote.relocate import moved_hosts, relocate
from sos_exec.runs.control import has_jobs, read_history
from sos_exec.runs.driver import drive
from sos_exec.runs.kinds import Source, load_work, source_of
from sos_exec.runs.options import Options
from sos_exec.runs.recording import Ending, Launch, pool_settings
from sos_exec.runs.store import Run, find_run
from sos_exec.systems.allocation import HostChoice, choose_hosts, starts_here
from sos_exec.views.progress import hand_over_terminal, open_display


def choose_or_move(options: Options, with_input: bool = False) -> HostChoice:
    """The hosts to use. If the first is another machine, the command runs there instead and this exits."""
    if hosts := moved_hosts():
        return choose_hosts(["1"], os.environ)._replace(hosts=hosts)
    choice = choose_hosts(options.hosts, os.environ)
    first, allocation = choice.hosts[0], choice.allocation
    if (
        choice.source == "-j"
        and not (allocation and allocation.find(first.name))
        and not starts_here(first, allocation, "ssh")
    ):
        hand_over_terminal()
        sys.exit(
            relocate(choice.hosts, sys.argv[1:], pool_settings(options, choice, os.getcwd()), with_input)
        )
    return choice


def any_reads_input(words: Iterable[str]) -> bool:
    """Whether one of these runs is a Python program, or may be: its record can be on the first host alone."""
    try:
        return any(find_run(word).kind == "program" for word in words)
    except InputError:
        return True


def launch(
    run: Run, choice: HostChoice, source: Source, verbosity: int, *, new: bool = False, detach: bool = False
) -> Ending:
    """Take a saved run through one epoch."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:  # or output would go to whatever is opened next
        os.set_inheritable(fd, True)
    os.close(fd)
    under_way = None
    if detach:
        from sos_exec.runs.detach import detach as go_to_background

        under_way = go_to_background(run)
    start = Launch(run, choice, open_display(verbosity), new, under_way)
    if run.kind != "program":
        return drive(start, lambda run, history: load_work(run, history, source))
    from sos_exec.api.program import run_program
    from sos_exec.runs.program import ProgramRecording

    return ProgramRecording(start, run_program, str(source)).record()


def continued(run: Run, values: Mapping[str, Any]) -> Run:
    """The run with the options given now laid over those it recorded."""
    options = given_options(values, run.options)
    refuse_meaningless(run.kind, values, options.queued)
    if options.queued and run.kind in ("program", "command"):
        raise InputError(f"run {run.id} cannot be split into jobs: give -q to `sos-exec submit` instead")
    return run._replace(options=options)


def launch_again(
    run: Run, choice: HostChoice, verbosity: int, *, original: bool, detach: bool = False
) -> Ending:
    options = run.options
    in_pool = not options.queued and (run.kind != "workflow" or options.queue or options.hosts)
    if in_pool and not run.stored and has_jobs(run) and read_history(run).has_live_jobs:
        raise InputError(
            f"run {run.id} has batch jobs that are queued or running, and the pool would repeat them. "
            f"Adopt them with a plain `sos-exec resume {run.id}`, or cancel them: `sos-exec kill {run.id}`."
        )
    return launch(run, choice, source_of(run, original), verbosity, detach=detach)
