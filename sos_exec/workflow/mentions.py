"""Which parameters and workspaces a step mentions, and which of its unknown tokens look like slips."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from sos_exec.core.words import nearest
from sos_exec.workflow import schema
from sos_exec.workflow.document import Node, Text, line_of, line_within, scalars
from sos_exec.workflow.parameters import Block
from sos_exec.workflow.problems import Problems, suggestion
from sos_exec.workflow.spec import StepSpec
from sos_exec.workflow.tokens import SHELL_COMMANDS, TOKEN, resource_key

MAX_SCRIPT = 64 << 20  # characters that parameters may stand for in one step

_MOST_COMPARISONS = 200_000
_SIMILARITY = 0.75  # two letters of four swapped


class Mentions(NamedTuple):
    parameters: set[str]
    workspaces: dict[str, int]  # steps, and the line that names each
    resources: dict[str, int]  # keys, likewise


def texts_of(step: StepSpec, settings: dict[str, Node]) -> Iterator[Text]:
    yield from step.texts.values()
    yield from step.inputs
    yield from step.outputs
    for node in settings.values():
        yield from scalars(node)


class Scanner:
    def __init__(
        self, table: Block, steps: dict[str, StepSpec], variables: set[str], problems: Problems
    ) -> None:
        self._problems = problems
        self._parameters = {key + suffix: key for suffix in (".name", ".label", "") for key in table}
        self._widths = {
            key: max(map(len, column.values + column.labels), default=0) for key, column in table.items()
        }
        self._workspaces = {f"{name}.workspace": name for name in steps}
        self._others = variables | {"WORKSPACE", "LAUNCHER"}
        self._judged: dict[str, str | None] = {}
        self._comparisons = 0

    def scan(self, step: StepSpec, settings: dict[str, Node], sources: list[Text]) -> Mentions:
        """Variables have been substituted by now."""
        found = Mentions(set(), {}, {})
        width = 0
        for text in (*sources, *texts_of(step, settings)):
            is_script = text is not step.texts.get("description")
            line, counted = line_within(text, 0), 0
            for token in TOKEN.finditer(text):
                if text.style == "|":
                    line += text.count("\n", counted, token.start())
                    counted = token.start()
                name = token[1]
                if name in self._parameters:
                    found.parameters.add(self._parameters[name])
                    width += self._widths[self._parameters[name]]
                elif not is_script or name in self._others:
                    continue
                elif name in self._workspaces:
                    found.workspaces.setdefault(self._workspaces[name], line)
                elif key := resource_key(name):
                    found.resources.setdefault(key, line)
                elif intended := self._intended(name):
                    self._problems.warn(line, f"$({name}) is left for the shell; did you mean $({intended})?")
        if width > MAX_SCRIPT:
            message = f"parameters make step '{step.name}' longer than the limit of {MAX_SCRIPT >> 20} MB"
            raise self._problems.fatal(step.line, message)
        for key in step.settings:
            if key not in schema.RESOURCES and key not in found.resources:
                advice = (
                    suggestion(key, schema.RESOURCES)
                    or f"; a key of your own must be used as $(resources.{key})"
                )
                self._problems.error(line_of(key), f"unknown key '{key}' in 'resources'{advice}")
        return found

    def _intended(self, name: str) -> str | None:
        if name in SHELL_COMMANDS or len(name.split()) != 1:
            return None
        if name not in self._judged and self._comparisons < _MOST_COMPARISONS:
            known = [*self._parameters, *self._others]
            if "." in name:
                known += [*self._workspaces, *(f"resources.{key}" for key in schema.RESOURCES)]
            self._comparisons += len(known)
            self._judged[name] = nearest(name.strip(), known, _SIMILARITY)
        return self._judged.get(name)
