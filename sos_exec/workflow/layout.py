"""Where each instance of each step lives, and what it is called."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Container
from typing import NamedTuple

from sos_exec.workflow.combinations import Combinations, Workspaces
from sos_exec.workflow.names import LONGEST_NAME, LONGEST_STEM, make_distinct, sanitise
from sos_exec.workflow.parameters import Block
from sos_exec.workflow.problems import Problems
from sos_exec.workflow.spec import StepSpec
from sos_exec.workflow.tokens import Column

MAX_INSTANCES = 2_000_000
MAX_LABELS = 1 << 30  # characters in all the instances' names


class Place(NamedTuple):
    directory: str  # relative to the study
    instances: range
    combinations: Combinations
    workspace: str | Column  # absolute


class Layout:
    """`names`, `workspaces` and `stems` have an entry for each instance of the study."""

    def __init__(
        self,
        steps: dict[str, StepSpec],
        used: dict[str, set[str]],
        table: Block,
        study_directory: str,
        hashws: bool,
        reserved: Container[str],
        problems: Problems,
    ) -> None:
        self.places: dict[str, Place] = {}
        self.workspaces: list[str] = []
        names: list[str] = []
        stems: list[str] = []
        step_names = list(steps)
        directories = make_distinct(
            list(map(sanitise, steps)), step_names.__getitem__, LONGEST_NAME, reserved
        )
        combinations = _combine(steps, used, table, problems)
        for name, directory in zip(steps, directories, strict=True):
            own, first = combinations[name], len(names)
            workspace: str | Column = f"{study_directory}/{directory}"
            if own.keys:
                inner = _numbered(directory, len(own.rows)) if hashws else own.directories
                workspace = Workspaces(str(workspace), inner, own.number_of_row)
                names += [f"{name}_{label}" for label in own.labels]
                stems += inner if hashws else [f"{directory}_{part}" for part in inner]
                self.workspaces += [f"{directory}/{part}" for part in inner]
            else:
                names.append(name)
                stems.append(directory)
                self.workspaces.append(directory)
            self.places[name] = Place(directory, range(first, len(names)), own, workspace)

        starts = [place.instances.start for place in self.places.values()]

        def identity(instance: int) -> object:
            position = bisect_right(starts, instance) - 1
            name = step_names[position]
            return name, combinations[name].identity(instance - starts[position])

        self.names = make_distinct(names, identity, None)
        self.stems = make_distinct(stems, identity, LONGEST_STEM)


def _combine(
    steps: dict[str, StepSpec], used: dict[str, set[str]], table: Block, problems: Problems
) -> dict[str, Combinations]:
    shared: dict[tuple[str, ...], Combinations] = {}
    by_step = {}
    label_sizes = {key: sum(map(len, column.labels)) for key, column in table.items()}
    instances = characters = 0
    for name, step in steps.items():
        keys = tuple(sorted(used[name]))
        if keys not in shared:
            characters += sum(label_sizes[key] for key in keys)
            if characters > MAX_LABELS:
                raise problems.fatal(
                    step.line, f"the instances' names pass the limit of {MAX_LABELS >> 30} GB in all"
                )
            shared[keys] = Combinations(table, keys)
        by_step[name] = shared[keys]
        instances += len(shared[keys].rows)
        if instances > MAX_INSTANCES:
            message = (
                f"with step '{name}' the study has {instances:,} instances; the limit is {MAX_INSTANCES:,}"
            )
            raise problems.fatal(step.line, message)
    return by_step


def _numbered(directory: str, count: int) -> list[str]:
    width = len(str(count - 1))
    return [f"{directory[: LONGEST_STEM - 20]}_instance_{number:0{width}}" for number in range(count)]
