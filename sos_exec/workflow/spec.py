"""A workflow file of either shape, read into one model. Tokens are still as written."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from sos_exec.workflow import schema
from sos_exec.workflow.document import Items, Node, Table, Text, line_of, parse_document, typed
from sos_exec.workflow.problems import Problems, suggestion
from sos_exec.workflow.shapes import Fields

MAX_BATCH_KEYS = 200

_BOOLEANS = {"true": "True", "TRUE": "True", "false": "False", "FALSE": "False"}
_STEP_SETTINGS = ("adapter", "sched", "retries", "timeout")


class StepSpec(NamedTuple):
    name: str
    line: int
    texts: dict[str, Text]  # description, cmd, restart, pre and post
    depends: list[Text]
    inputs: list[Text]
    outputs: list[Text]
    settings: dict[str, Node]  # from `run`, `resources` and the step itself, under their written keys
    procs_are_ranks: bool  # `procs` stood under `run`


class Spec(NamedTuple):
    name: str
    maestro_shape: bool
    env: dict[str, Any]
    batch: dict[str, Node]
    sweep: dict[str, Any]  # the `parameters` block, and "global.parameters"
    steps: list[StepSpec]
    declared: set[str]  # every step's name, even one too faulty to be among `steps`

    def render(self, value: Node) -> str:
        """A variable's or a parameter's value, as it reaches a command."""
        if not isinstance(value, Text):
            return str(typed(value))
        return _BOOLEANS.get(value, str(value)) if self.maestro_shape and not value.style else str(value)


def read_spec(text: str, problems: Problems) -> Spec:
    """Mistakes are left in `problems`, unless nothing can be read."""
    document = parse_document(text, problems)
    if not isinstance(document, Table):
        raise problems.fatal(document.line, "a workflow is a mapping, with its steps under 'steps:'")
    maestro_shape = isinstance(document.get("study"), Items) and "steps" not in document
    _judge_top_level(document, maestro_shape, problems)
    top = schema.STUDY.check(document, "the study", problems)

    key = "steps" if "steps" in document else "study"
    if "steps" in document and "study" in document:
        problems.error(document.line_of("study"), "give the steps under 'steps' or 'study', not both")
    if not document.get(key):
        raise problems.fatal(
            document.line_of(key),
            f"the study has no steps; add some under '{key if key in document else 'steps'}:'",
        )
    written, sound = document[key], top.get(key, ())
    if isinstance(sound, dict):
        steps = [_read_step(name, line_of(name), step, problems) for name, step in sound.items()]
        declared = set(sound) | set(map(str, written))
    else:
        steps = [_read_step(step["name"], step["name"].line, step, problems) for step in sound]
        declared = {str(step.get("name")) for step in written if isinstance(step, Table)}

    env, batch = top.get("env", {}), top.get("batch", {})
    if len(batch) > MAX_BATCH_KEYS:  # every step inherits them
        raise problems.fatal(batch.line, f"'batch' has more than the limit of {MAX_BATCH_KEYS} keys")
    _warn_of_near_misses(batch, schema.BATCH, problems)
    _warn_of_near_misses(env.get("dependencies", {}), schema.DEPENDENCIES, problems)
    if maestro_shape:
        _warn_of_what_maestro_ignores(env, steps, problems)
    sweep = dict(top.get("parameters", {}))
    if "global.parameters" in top:
        sweep["global.parameters"] = top["global.parameters"]
    description = top.get("description")
    name: Any = description.get("name") if isinstance(description, Table) else None
    name = name or top.get("name") or os.path.splitext(os.path.basename(problems.path))[0]
    batch = {schema.SYNONYMS.get(key, key): value for key, value in batch.items() if value != ""}
    return Spec(str(name), maestro_shape, env, batch, sweep, steps, declared)


def as_list(node: Text | list[Text] | None) -> list[Text]:
    return [node] if isinstance(node, Text) else node or []


def _judge_top_level(document: Table, maestro_shape: bool, problems: Problems) -> None:
    """Maestro ignores keys that it does not know, and real studies carry some."""
    if maestro_shape:
        sweep = document.get("parameters")
        if sweep is not None and not (isinstance(sweep, Table) and sweep.keys() & schema.SWEEP.fields):
            problems.warn(
                document.line_of("parameters"), "'parameters' has no cross, zip or table, so it is ignored"
            )
            del document["parameters"]
        document.pop("name", None)
    for key in document:
        if key in schema.STUDY.fields or key.startswith(("x-", ".", "_")):
            continue
        if key == "merlin":
            problems.warn(line_of(key), "this is a Merlin study: its 'merlin' block and tokens are ignored")
        elif not maestro_shape:
            advice = suggestion(key, schema.STUDY.fields) or "; start a key of your own with 'x-'"
            problems.error(line_of(key), f"unknown key '{key}'{advice}")
        elif advice := suggestion(key, schema.STUDY.fields):
            problems.warn(line_of(key), f"'{key}' is ignored{advice}")


def _warn_of_near_misses(table: dict[str, Node], shape: Fields, problems: Problems) -> None:
    for key in table:
        if key not in shape.fields and problems.wants_warnings and (advice := suggestion(key, shape.fields)):
            problems.warn(line_of(key), f"'{key}' is ignored{advice}")


def _warn_of_what_maestro_ignores(env: dict[str, Any], steps: list[StepSpec], problems: Problems) -> None:
    if env.get("sources"):
        problems.warn(env["sources"].line, "'sources' will run before every step; Maestro ignores it")
    for key in ("pre", "post"):
        if first := next((step.texts[key] for step in steps if key in step.texts), None):
            problems.warn(first.line, f"'{key}' will run, here and in any other step; Maestro ignores it")


def _read_step(name: str, line: int, step: Table, problems: Problems) -> StepSpec:
    if step.get("name", name) != name:
        problems.error(step["name"].line, f"step '{name}' is named by its key; remove this 'name'")
    run: Any = step.get("run", {})
    resources: Any = step.get("resources", {})
    fields: dict[str, Any] = {}
    settings: dict[str, Node] = {}
    for block in (step, run, resources):
        for key, value in block.items():
            is_setting = block is resources or key in _STEP_SETTINGS or key in schema.RUN_RESOURCES
            into = settings if is_setting else fields
            canonical = schema.SYNONYMS.get(key, key)
            if canonical in into:
                problems.error(
                    line_of(key), f"step '{name}' gives '{key}' twice; see line {into[canonical].line}"
                )
            into[canonical] = value
    if "cmd" not in fields:
        problems.error(line, f"step '{name}' needs a 'cmd'")
    texts: dict[str, Text] = {
        key: fields[key] for key in ("description", "cmd", "restart", "pre", "post") if key in fields
    }
    depends, inputs, outputs = (as_list(fields.get(key)) for key in ("depends", "inputs", "outputs"))
    return StepSpec(str(name), line, texts, depends, inputs, outputs, settings, "procs" in run)
