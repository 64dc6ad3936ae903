"""What a run remembers of its study from one epoch to the next, in RUN/study.json."""

from __future__ import annotations

import json
import os
from typing import Any, NamedTuple

from sos_exec.core.errors import InputError
from sos_exec.runs.store import Run, write_file
from sos_exec.workflow.plan import Instance, Parameter, Plan, Sweep


class Memory(NamedTuple):
    directory: str | None = None
    owners: dict[str, list[str]] | None = None  # by workspace: its instance's name, then its values
    sweep: Sweep | None = None  # a generator's rows, or those of a stored task


def owner(plan: Plan, instance: Instance) -> list[str]:
    return [instance.name, *plan.parameters(instance).values()]


def recall(run: Run) -> Memory:
    path = _path(run)
    try:
        with open(path, "rb") as file:
            fields: dict[str, Any] = json.load(file)
        if fields["sweep"]:
            table, variables = fields["sweep"]
            fields["sweep"] = Sweep({key: Parameter(*column) for key, column in table.items()}, variables)
        return Memory(*(fields[name] for name in Memory._fields))
    except FileNotFoundError:
        return Memory()
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} cannot be read ({error}); start the study again with `run`") from None


def remember(run: Run, memory: Memory) -> None:
    write_file(_path(run), json.dumps(memory._asdict()).encode())


def _path(run: Run) -> str:
    return os.path.join(run.path, "study.json")
