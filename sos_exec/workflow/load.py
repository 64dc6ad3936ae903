"""From a workflow file to its plan. Nothing is written, and every mistake is reported at once."""

from __future__ import annotations

import contextlib
import gc
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from sos_exec.workflow.binding import Binder, Context, parameter_columns
from sos_exec.workflow.document import Table, Text, map_scalars, plain, read_text
from sos_exec.workflow.layout import Layout, Place
from sos_exec.workflow.links import Links
from sos_exec.workflow.mentions import Scanner, texts_of
from sos_exec.workflow.names import LONGEST_STEM, sanitise
from sos_exec.workflow.parameters import Block, read_parameters, warn_of_unused
from sos_exec.workflow.plan import STATUS_FILE, Instance, Plan, Request, Step, Sweep
from sos_exec.workflow.problems import Problems
from sos_exec.workflow.requests import Defaults, inherit
from sos_exec.workflow.spec import Spec, StepSpec, as_list, read_spec
from sos_exec.workflow.tokens import TOKEN
from sos_exec.workflow.variables import Variables

MAX_EDGES = 20_000_000


class Choices(NamedTuple):
    """What the plan depends on besides the file."""

    directory: str | None = None  # the study's; by default a new one under OUTPUT_PATH
    defaults: Defaults = Defaults()
    hashws: bool = False
    pgen: str | None = None
    pargs: Sequence[str] = ()
    sweep: Sweep | None = None  # kept from earlier; it replaces the file's parameters and the generator


Vet = Callable[[Step, Request], object]


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Loading only builds, and searching that for garbage makes a large study disproportionately slow."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collector_paused()
def load_plan(path: str, choices: Choices, text: str | None = None, vet: Vet = lambda *_: None) -> Plan:
    """Relative paths start from the current directory. `text` stands in for the file's contents.

    `vet` sees each distinct request of each step, and raises InputError for one that cannot be met.
    """
    problems = Problems(path)
    text = read_text(path) if text is None else text
    spec = read_spec(text, problems)
    directory = os.path.abspath(choices.directory or _new_directory(spec, problems))
    variables = Variables(spec, directory, problems)
    sweep = choices.sweep
    if choices.pgen and not sweep:
        from sos_exec.workflow.generators import run_generator

        problems.raise_errors()
        sweep = run_generator(choices.pgen, choices.pargs, variables)
    if sweep and sweep.variables:
        variables = Variables(spec, directory, problems, sweep.variables)
    if not spec.maestro_shape:
        spec = spec._replace(
            batch={key: map_scalars(node, variables.substitute) for key, node in spec.batch.items()}
        )
    steps = _with_variables(spec, variables, problems)
    sources = [variables.substitute(line) for line in as_list(spec.env.get("sources"))]
    if not sweep:
        mentioned = _token_names(spec, steps, sources) if "table" in spec.sweep else set()
        sweep = Sweep(read_parameters(spec, variables, mentioned, problems), {})

    plan = Plan(
        name=spec.name,
        path=path,
        text=text,
        maestro_shape=spec.maestro_shape,
        directory=directory,
        steps=[],
        instances=[],
        sweep=sweep,
        batch=plain(Table(spec.batch)),
        repositories=variables.repositories,
        edges=[],
        funnels={},
        warnings=[],
    )
    _expand(plan, spec, steps, sources, set(variables.values), choices, vet, problems)
    problems.raise_errors()
    if not choices.pgen:
        warn_of_unused(
            spec, {key for step in plan.steps for key in step.parameters} | {*variables.values}, problems
        )
    return plan._replace(warnings=problems.warnings)


def _new_directory(spec: Spec, problems: Problems) -> str:
    parent = Variables.output_parent(spec, problems)
    name = sanitise(spec.name)[:LONGEST_STEM].lstrip(".")
    first = directory = os.path.join(parent, f"{name}_{time.strftime('%Y%m%d-%H%M%S')}")
    number = 1
    while os.path.lexists(directory):
        number += 1
        directory = f"{first}-{number}"
    return directory


def _with_variables(spec: Spec, variables: Variables, problems: Problems) -> dict[str, StepSpec]:
    steps: dict[str, StepSpec] = {}
    fill = variables.substitute
    for step in spec.steps:
        name = str(fill(Text(step.name))) if "$(" in step.name else step.name
        if not name.strip():
            problems.error(step.line, "a step needs a name")
        if name in steps:
            problems.error(
                step.line, f"step '{name}' is repeated; it first appears on line {steps[name].line}"
            )
            continue
        steps[name] = StepSpec(
            name,
            step.line,
            {key: fill(text) for key, text in step.texts.items()},
            list(map(fill, step.depends)),
            list(map(fill, step.inputs)),
            list(map(fill, step.outputs)),
            {key: map_scalars(node, fill) for key, node in step.settings.items()},
            step.procs_are_ranks,
        )
    return steps


def _token_names(spec: Spec, steps: dict[str, StepSpec], sources: list[Text]) -> set[str]:
    texts = [*sources, *(text for step in steps.values() for text in texts_of(step, inherit(spec, step)))]
    return {
        name.removesuffix(".label").removesuffix(".name") for text in texts for name in TOKEN.findall(text)
    }


def _expand(
    plan: Plan,
    spec: Spec,
    steps: dict[str, StepSpec],
    sources: list[Text],
    variables: set[str],
    choices: Choices,
    vet: Vet,
    problems: Problems,
) -> None:
    """Fill in the plan's steps, instances and dependencies."""
    table: Block = plan.sweep.table
    links = Links(steps, spec.declared, problems)
    scanner = Scanner(table, steps, variables, problems)
    settings = {name: inherit(spec, step) for name, step in steps.items()}
    mentions = {name: scanner.scan(step, settings[name], sources) for name, step in steps.items()}
    used = {name: set(found.parameters) for name, found in mentions.items()}
    named = {name: found.workspaces for name, found in mentions.items()}
    links.inherit_parameters(used, named)
    links.warn_of_unordered(named)

    reserved = {STATUS_FILE, *(os.path.basename(path) for path in (plan.path, choices.pgen) if path)}
    layout = Layout(steps, used, table, plan.directory, choices.hashws, reserved, problems)
    holding_tokens = {
        key for key, column in table.items() if any("$(" in value for value in set(column.values))
    }
    columns = parameter_columns(table)
    context = Context(
        spec,
        plan.directory,
        table,
        layout.places,
        sources,
        choices.defaults,
        problems,
        columns,
        holding_tokens,
        [],
    )
    for name, written in steps.items():
        step, requests = Binder(context, written, settings[name], mentions[name], links).bind()
        place = layout.places[name]
        plan.steps.append(step)
        plan.instances.extend(
            Instance(
                layout.names[number], step, row, layout.workspaces[number], layout.stems[number], request
            )
            for number, row, request in zip(place.instances, place.combinations.rows, requests, strict=True)
        )
        if len(plan.edges) + len(place.instances) * len(links.parents[name]) > MAX_EDGES:
            raise problems.fatal(
                step.line, f"the study has more than the limit of {MAX_EDGES:,} dependencies"
            )
        for parent in links.parents[name]:
            plan.edges.extend(_edges(place, layout.places[parent]))
        for parent in links.funnelled[name]:
            plan.funnels.setdefault(layout.places[parent].instances, []).append(place.instances)
        for request in plan.requests(step):
            with problems.at(step.line, f"step '{name}': "):
                vet(step, request)


def _edges(child: Place, parent: Place) -> list[tuple[int, int]]:
    first = parent.instances.start
    if not parent.combinations.keys:
        return [(number, first) for number in child.instances]
    number_of_row = parent.combinations.number_of_row
    pairs = zip(child.instances, child.combinations.rows, strict=True)
    return [(number, first + number_of_row[row]) for number, row in pairs]
