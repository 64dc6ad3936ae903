"""Giving one step's tokens their values, and each of its instances a request."""

from __future__ import annotations

import os
from typing import NamedTuple

from sos_exec.core.errors import InputError
from sos_exec.workflow import launch
from sos_exec.workflow.document import Node, Text, line_within, map_scalars, scalars
from sos_exec.workflow.launch import Launch
from sos_exec.workflow.layout import Place
from sos_exec.workflow.links import Links
from sos_exec.workflow.mentions import Mentions
from sos_exec.workflow.parameters import Block
from sos_exec.workflow.plan import Request, Step
from sos_exec.workflow.problems import Problems, suggestion
from sos_exec.workflow.requests import Defaults, Sizing
from sos_exec.workflow.spec import Spec, StepSpec
from sos_exec.workflow.tokens import Column, Template, resource_key

_OWN_WORKSPACE = "$(WORKSPACE)"
_STRICT = {
    **dict.fromkeys(["bash", "zsh", "ksh"], "set -eo pipefail\n"),
    **dict.fromkeys(["sh", "dash"], "set -e\n"),
}


class Context(NamedTuple):
    """What the steps of one study share."""

    spec: Spec
    directory: str
    table: Block
    places: dict[str, Place]
    sources: list[Text]
    defaults: Defaults
    problems: Problems
    columns: dict[str, str | Column]  # by parameter token
    holding_tokens: set[str]  # parameters with `$(` in a value
    plain_request: list[Request]  # once made, the request of steps that have no settings of their own


def parameter_columns(table: Block) -> dict[str, str | Column]:
    columns: dict[str, str | Column] = {f"{key}.name": column.name for key, column in table.items()}
    columns |= {f"{key}.label": column.labels for key, column in table.items()}
    return columns | {key: column.values for key, column in table.items()}


class Binder:
    def __init__(
        self,
        context: Context,
        step: StepSpec,
        settings: dict[str, Node],
        mentions: Mentions,
        links: Links,
    ) -> None:
        self._context = context
        self._step = step
        self._settings = settings
        self._mentions = mentions
        self._funnelled = set(links.funnelled[step.name])
        self._parents = tuple(dict.fromkeys(links.parents[step.name] + links.funnelled[step.name]))
        self._place = context.places[step.name]
        self._rows = self._place.combinations.rows
        self._sizings: list[Sizing] = []  # for each instance
        self._resources: dict[str, Column] = {}

    def bind(self) -> tuple[Step, list[Request]]:
        step, context, texts = self._step, self._context, self._step.texts
        if self._mentions.resources:
            self._size()
            self._read_resources()
        before = [*context.sources, texts["pre"]] if "pre" in texts else context.sources
        shell = self._shell()
        bound = Step(
            name=step.name,
            line=step.line,
            directory=self._place.directory,
            instances=self._place.instances,
            parameters=self._place.combinations.keys,
            depends=tuple(map(str, step.depends)),
            parents=self._parents,
            description=Template(texts.get("description", ""), context.columns.get),
            cmd=self._script([*before, texts.get("cmd", Text())]),
            restart=self._script([*before, texts["restart"]]) if "restart" in texts else None,
            post=self._script([*context.sources, texts["post"]]) if "post" in texts else None,
            inputs=tuple(Template(path, self._value) for path in step.inputs),
            outputs=tuple(Template(path, self._value) for path in step.outputs),
            shell=shell,
            preamble="" if context.spec.maestro_shape else _strictness(shell),
        )
        if launch.TOKEN in texts.get("post", ""):
            context.problems.error(texts["post"].line, "'post' holds no slots, so it cannot use $(LAUNCHER)")
        return bound, self._requests([*before, *(texts[key] for key in ("cmd", "restart") if key in texts)])

    def _script(self, parts: list[Text]) -> Template:
        return Template(
            "".join(part.removesuffix("\n") + "\n" for part in parts[:-1]) + parts[-1], self._value
        )

    def _value(self, name: str) -> str | Column | None:
        context = self._context
        if name in context.holding_tokens:
            return self._with_own_workspace(context.table[name].values)
        if name in context.columns:
            return context.columns[name]
        if name == "WORKSPACE":
            return self._place.workspace
        other = name.removesuffix(".workspace")
        if other != name and other in context.places:
            place = context.places[other]
            return f"{context.directory}/{place.directory}" if other in self._funnelled else place.workspace
        return self._resources.get(resource_key(name) or "")

    def _with_own_workspace(self, values: list[str]) -> Column:
        workspace = self._place.workspace
        return {row: values[row].replace(_OWN_WORKSPACE, workspace[row]) for row in self._rows}

    def _shell(self) -> str:
        context = self._context
        written = self._settings.get("shell") or context.spec.batch.get("shell")
        shell = str(written or context.defaults.shell or "/bin/bash").strip()
        if written and ("\n" in shell or "$(" in shell):
            context.problems.error(
                written.line, "'shell' must be one interpreter, with no token or line break"
            )
        return shell if shell.startswith("/") else f"/usr/bin/env {'-S ' * (' ' in shell)}{shell}"

    def _size(self) -> None:
        context = self._context
        templates = {
            str(text): Template(text, self._value)
            for node in self._settings.values()
            for text in scalars(node)
            if "$(" in text
        }
        by_values: dict[tuple[str, ...], Sizing] = {}
        for row in self._rows:
            values = tuple([template.render(row) for template in templates.values()])
            if values not in by_values:
                rendered = dict(zip(templates, values, strict=True))
                settings = {key: map_scalars(node, rendered.get) for key, node in self._settings.items()}
                by_values[values] = Sizing(
                    context.spec, self._step, settings, context.defaults, context.problems
                )
            self._sizings.append(by_values[values])

    def _read_resources(self) -> None:
        readable = {sizing: sizing.readable() for sizing in set(self._sizings)}
        known = next(iter(readable.values()), None)
        for key, line in self._mentions.resources.items():
            if known and key in known:
                pairs = zip(self._rows, self._sizings, strict=True)
                self._resources[key] = {row: readable[sizing][key] for row, sizing in pairs}
            elif known:
                message = (
                    f"step '{self._step.name}' has no resource '{key}', so its token is left for the shell"
                )
                self._context.problems.warn(line, message + suggestion(key, known))

    def _requests(self, scripts: list[Text]) -> list[Request]:
        context = self._context
        lines = self._launching_lines(scripts)
        varies = any("$(" in text for node in self._settings.values() for text in scalars(node))
        is_plain = not (lines or varies or self._step.settings)
        if is_plain and context.plain_request:
            return context.plain_request * len(self._rows)
        if not self._sizings:
            self._size()
        made: dict[tuple[object, ...], Request] = {}
        requests = []
        for row, sizing in zip(self._rows, self._sizings, strict=True):
            launches = self._launches(lines, row) if lines else {}
            key = (sizing, *launches)
            if key not in made:
                made[key] = sizing.request(launches)
            requests.append(made[key])
        if is_plain:
            context.plain_request.extend(requests[:1])
        return requests

    def _launching_lines(self, scripts: list[Text]) -> list[tuple[int, Template]]:
        """The lines that hold a `$(LAUNCHER)`, or may once parameters have their values."""
        risky = self._mentions.parameters & self._context.holding_tokens
        signs = [launch.TOKEN, *(f"$({key})" for key in risky)]
        found = []
        for script in scripts:
            if any(sign in script for sign in signs):
                for offset, line in enumerate(script.split("\n")):
                    if any(sign in line for sign in signs):
                        number = line_within(script, offset)
                        found.append((number, Template(line, self._value)))
        return found

    def _launches(self, lines: list[tuple[int, Template]], row: int) -> dict[Launch, int]:
        launches: dict[Launch, int] = {}
        for number, template in lines:
            try:
                for token in launch.find_launches(template.render(row)):
                    launches.setdefault(token, number)
            except InputError as error:
                self._context.problems.error(number, str(error))
        return launches


def _strictness(shell: str) -> str:
    programs = (os.path.basename(word) for word in shell.split())
    return next((_STRICT[program] for program in programs if program in _STRICT), "")
