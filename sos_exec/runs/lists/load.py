"""Reading a command list into its run, and working out what an earlier epoch has left to do."""

from __future__ import annotations

import os
import stat
from array import array
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sos_exec.core.errors import InputError
from sos_exec.runs.command_table import CommandTable
from sos_exec.runs.history import History
from sos_exec.runs.lists.kept import Verifier
from sos_exec.runs.lists.lines import read_commands
from sos_exec.runs.records import NO_OUTPUT, Step
from sos_exec.runs.store import Run

TO_RUN, DONE, DONE_WITH_OUTPUT, OUTPUT_LOST = range(4)
AT_ONCE = 500  # records decoded together


class CommandList(NamedTuple):
    table: CommandTable
    order: array[int]  # the commands' numbers, by position in the list
    earlier: bytes = b""  # what earlier epochs made of each position
    stream: int | None = None  # more commands will come from this descriptor
    whole: bool = True  # False: the run was stopped before the end of a stream, which is gone


def load_list(run: Run, history: History | None, source: str | int | None) -> CommandList:
    """`source` is a path, a descriptor, or None for the commands that the run has already read."""
    table = CommandTable(run)
    if isinstance(source, int) and _may_block(source):
        return CommandList(table, array("q"), stream=source)
    whole = True
    if source is None:
        order = table.numbers()
        whole = history is not None and history.events.get("input", {}).get("commands") == len(order)
    else:
        batches = read_commands(source, source if isinstance(source, str) else "standard input")
        order = table.adopt(batches, history.highest_number() if history else 0)
    return CommandList(table, order, earlier_results(run, history, order), whole=whole)


def earlier_results(run: Run, history: History | None, order: Sequence[int]) -> bytes:
    if history is None:
        return b""
    intact = Verifier(run.output_directory).intact
    results = bytes(
        TO_RUN
        if output is None
        else DONE
        if output == NO_OUTPUT
        else DONE_WITH_OUTPUT
        if all(map(intact, filter(None, output)))
        else OUTPUT_LOST
        for start in range(0, len(order), AT_ONCE)
        for output in history.successes(order[start : start + AT_ONCE])
    )
    if OUTPUT_LOST in results and "dropped" in history.events:
        raise InputError(
            f"run {run.id} has completed, and its output was printed and not kept. "
            "`sos-exec run` starts afresh, and with -o DIR keeps the output."
        )
    return results


def plan_of(run: Run, order: Iterable[int]) -> Step:
    ranges: list[list[int]] = []
    stop = 0
    for number in order:
        if number != stop:
            if ranges:
                ranges[-1].append(stop)
            ranges.append([number])
        stop = number + 1
    if ranges:
        ranges[-1].append(stop)
    needs = run.options.resources
    return Step("", numbers=ranges, cores=needs.cores, memory=needs.memory, gpus=needs.gpus)


def _may_block(fd: int) -> bool:
    mode = os.fstat(fd).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(fd)
