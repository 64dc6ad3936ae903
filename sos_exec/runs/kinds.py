"""The kinds of work, and how each is read, stored and previewed. Each is imported only when it is used."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Sequence

from sos_exec.core.errors import InputError
from sos_exec.core.words import did_you_mean
from sos_exec.runs.history import History
from sos_exec.runs.records import SINGLE_TASK, Step
from sos_exec.runs.store import Run, command_text, write_file
from sos_exec.runs.work import Work

Source = str | int | None  # a path, an open descriptor, or only what the run has already read
_KINDS = {".yaml": "workflow", ".yml": "workflow", ".py": "program"}
_STDIN, _STDIN_WORDS = 0, ("-", "/dev/stdin")


def find_input(word: str) -> tuple[str, str | int]:
    """The kind of work that FILE holds, and its path; or a descriptor, where it can be read only once."""
    if word in _STDIN_WORDS:
        return "list", _STDIN
    spellings = (word, f"{word}.yaml", f"{word}.yml")
    path = next((path for path in spellings if os.path.exists(path) and not os.path.isdir(path)), None)
    if path is None:
        raise InputError(_not_found(word))
    kind = _kind_of(path)
    try:
        if kind == "list" and (path.startswith("/dev/fd/") or not stat.S_ISREG(os.stat(path).st_mode)):
            return kind, os.open(path, os.O_RDONLY)
        os.close(os.open(path, os.O_RDONLY))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    return kind, path


def reads_input(word: str) -> bool:
    """Whether a run of this FILE may read its standard input. Commands and steps never do."""
    return word in _STDIN_WORDS or _kind_of(word) == "program"


def _kind_of(path: str) -> str:
    return _KINDS.get(os.path.splitext(path)[1].lower(), "list")


def _not_found(word: str) -> str:
    if os.path.isdir(word):
        return (
            f"{word} is a directory. Give a file to run, or continue its run with `sos-exec resume {word}`."
        )
    if word.startswith("/dev/fd/"):
        return f"{word} does not reach the first host. Pipe the commands in instead: ... | sos-exec run -"
    directory, name = os.path.split(word)
    neighbours = os.listdir(directory or ".")[:5000] if os.access(directory or ".", os.R_OK | os.X_OK) else []
    hint = did_you_mean(name, neighbours)
    if " " in word and not hint:
        hint = ". To run a command: echo 'COMMAND' | sos-exec run -"
    return f"{word}: no such file{hint}"


def source_of(run: Run, original: bool) -> Source:
    """What a later epoch reads: the stored copy, or with `original` the file as it is now."""
    if run.file and (original or not run.stored):
        if not os.path.exists(run.file):
            remedy = (
                f"Restore it, or run the stored copy with `sos-exec execute {run.id}`"
                if run.stored
                else "Restore it"
            )
            raise InputError(f"run {run.id} came from {run.file}, which is gone. {remedy}.")
        return run.file
    return run.copy if os.path.exists(run.copy) else None


def load_work(run: Run, history: History | None, source: Source) -> Work:
    """For every kind but a program."""
    if run.kind == "list":
        from sos_exec.runs.lists.load import load_list
        from sos_exec.runs.lists.work import ListWork

        return ListWork(load_list(run, history, source))
    if run.kind == "command":
        from sos_exec.runs.lists.single import SingleCommand

        return SingleCommand(run, history)
    from sos_exec.runs.study.work import StudyWork

    return StudyWork(run, str(source))


def preview(run: Run, source: str | int) -> None:
    """What `run --dry` prints."""
    if run.kind == "workflow":
        from sos_exec.runs.study.dry import dry_study

        dry_study(run)
    elif run.kind == "program":
        _check_program(source, _read(source))
        print(command_text(run._replace(arguments=["python", str(source), *run.arguments])))
    else:
        from sos_exec.runs.lists.lines import read_commands

        for batch in read_commands(source, run.title):
            sys.stdout.buffer.write(b"".join(command + b"\n" for command in batch))


def keep_copy(run: Run, source: str | int) -> str:
    write_file(run.copy, _read(source))
    return run.copy


def plan_work(run: Run, source: Source) -> Sequence[Step]:
    """Checks the work. It writes only into a run that has been saved."""
    if run.kind == "workflow":
        from sos_exec.runs.study.preparing import store_study

        return store_study(run)
    if run.kind == "list" and source is not None:
        from sos_exec.runs.command_table import CommandTable
        from sos_exec.runs.lists.lines import read_commands
        from sos_exec.runs.lists.load import plan_of

        batches = read_commands(source, run.title)
        if os.path.isdir(run.path):
            return [plan_of(run, CommandTable(run).adopt(batches))]
        return [plan_of(run, range(1, sum(map(len, batches)) + 1))]
    if run.kind == "program" and source is not None:
        _check_program(run.title, _read(source))
    return [SINGLE_TASK]


def _read(source: str | int) -> bytes:
    try:
        with open(source, "rb") as file:
            return file.read()
    except OSError as error:
        raise InputError(f"cannot read {source or 'standard input'}: {error.strerror}") from error


def _check_program(name: str | int, text: bytes) -> None:
    try:
        compile(text, str(name), "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{name}:{getattr(error, 'lineno', None) or 1}: {error.args[0]}") from None
