"""The study's directory, and the files in it that belong to no step."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from sos_exec.core.errors import InputError, StorageError
from sos_exec.runs.records import Piece
from sos_exec.runs.store import MARKER, Run, take_directory
from sos_exec.workflow.plan import STATUS_FILE, Plan


@contextlib.contextmanager
def writing(directory: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"cannot write {error.filename or f'to {directory}'}: {error.strerror}\n"
            "Make room there or make it writable, or give -o another directory."
        ) from error


def refuse_earlier_study(directory: str, run: Run) -> None:
    """Ask before anything is written there. What a dry run left is only scripts, and no obstacle."""
    if os.path.exists(os.path.join(directory, MARKER)):
        take_directory(run, directory)  # refuses it, unless it is this run's already
        return
    with contextlib.suppress(OSError), open(os.path.join(directory, STATUS_FILE), "rb") as status:
        if not status.readline().startswith(b"Step Name,") or b",DRYRUN," not in (
            status.read(1 << 16) or b",DRYRUN,"
        ):
            raise InputError(
                f"{directory} holds the {STATUS_FILE} of an earlier study. Give -o another directory."
            )


def refuse_lost_study(directory: str, run: Run) -> None:
    """It may only have been moved, and its scripts and results name the old place."""
    if not os.path.isdir(directory):
        raise InputError(
            f"the study of run {run.id} was in {directory}, which is gone. "
            "Move it back there, or start afresh with `sos-exec run`."
        )


def keep_sources(plan: Plan, generator: str | None) -> None:
    """A copy of the spec and the generator. An edited one goes beside the first, as NAME.2 and so on."""
    with writing(plan.directory):
        os.makedirs(plan.directory, exist_ok=True)
        _keep(os.path.join(plan.directory, os.path.basename(plan.path)), plan.text.encode())
        if generator:
            with open(generator, "rb") as file:
                _keep(os.path.join(plan.directory, os.path.basename(generator)), file.read())


def _keep(first: str, content: bytes) -> None:
    path, number = first, 1
    while os.path.lexists(path):
        with contextlib.suppress(OSError), open(path, "rb") as old:
            if old.read() == content:
                return
        number += 1
        path = f"{first}.{number}"
    with open(path, "wb") as new:
        new.write(content)


def drop_pid_from_logs(log: str, pid: int) -> dict[str, Piece]:
    """Studies written for Slurm read NAME.out, as Maestro calls it there. Returns the task's new fields."""
    fields = {}
    for field, ending in (("stdout", "out"), ("stderr", "err")):
        with contextlib.suppress(FileNotFoundError):  # it never started, or this was done before a crash
            os.rename(f"{log}.{pid}.{ending}", f"{log}.{ending}")
        fields[field] = Piece(f"{log}.{ending}")
    return fields
