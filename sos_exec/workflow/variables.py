"""The `env` block: variables, labels and dependencies, which share one set of names."""

from __future__ import annotations

import os
import re

from sos_exec.workflow.document import Node, Text, line_of, located
from sos_exec.workflow.ordering import describe_cycle, in_dependency_order
from sos_exec.workflow.plan import Repository
from sos_exec.workflow.problems import Problems
from sos_exec.workflow.spec import Spec
from sos_exec.workflow.tokens import TOKEN, compose_names

MAX_SUBSTITUTED = 256 << 20  # characters that variables may stand for, in the whole study


class Variables:
    """Each name's value, with the variables in it resolved. A name in its own value is the shell's."""

    def __init__(
        self, spec: Spec, study_directory: str, problems: Problems, generated: dict[str, str] | None = None
    ) -> None:
        self.written: dict[str, Node] = {}  # for a dependency, its path
        self.values = {**(generated or {}), "OUTPUT_PATH": study_directory}
        self._problems = problems
        self._substituted = 0

        for block in ("variables", "labels"):
            for name, value in spec.env.get(block, {}).items():
                self._declare(name, value)
        dependencies = spec.env.get("dependencies", {})
        self._paths = {entry["name"]: entry for entry in dependencies.get("paths", ())}
        self._clones = {entry["name"]: entry for entry in dependencies.get("git", ())}
        for entry in (*dependencies.get("paths", ()), *dependencies.get("git", ())):
            self._declare(entry["name"], entry["path"])
        if "SPECROOT" in self.written:
            problems.error(self.written["SPECROOT"].line, "SPECROOT is built in; choose another name")
        self.values["SPECROOT"] = os.path.dirname(os.path.abspath(problems.path))
        self._resolve(
            {name: spec.render(node) for name, node in self.written.items() if name not in self.values}
        )
        self.repositories = [self._repository(name, entry) for name, entry in self._clones.items()]

    @classmethod
    def output_parent(cls, spec: Spec, problems: Problems) -> str:
        """Where OUTPUT_PATH, as written, puts the study's directory."""
        written = {**spec.env.get("variables", {}), **spec.env.get("labels", {})}.get("OUTPUT_PATH")
        if not isinstance(written, Text):
            if written is not None:
                problems.error(written.line, "OUTPUT_PATH must be one path")
            return "."
        if "$(" in written:
            env = {block: spec.env.get(block, {}) for block in ("variables", "labels")}
            written = cls(spec._replace(env=env), "$(OUTPUT_PATH)", problems).substitute(written)
        return _absolute(written)

    def substitute(self, text: Text) -> Text:
        return (
            located(self._replace(compose_names(text, self.values), text.line), text)
            if "$(" in text
            else text
        )

    def is_plain(self, name: str) -> bool:
        """A variable or a label, rather than a dependency or a built-in."""
        return (
            name not in ("OUTPUT_PATH", "SPECROOT") and name not in self._paths and name not in self._clones
        )

    def _declare(self, name: Text, value: Node) -> None:
        if name in self.written:
            self._problems.error(name.line, f"the name '{name}' is taken, on line {self.written[name].line}")
        self.written.setdefault(name, value)

    def _replace(self, text: str, line: int) -> str:
        def value_of(token: re.Match[str]) -> str:
            value = self.values.get(token[1], token[0])
            self._substituted += len(value)
            if self._substituted > MAX_SUBSTITUTED:
                raise self._problems.fatal(
                    line, f"variables expand past the limit of {MAX_SUBSTITUTED >> 20} MB"
                )
            return value

        return TOKEN.sub(value_of, text)

    def _resolve(self, texts: dict[str, str]) -> None:
        texts = {name: compose_names(text, texts) for name, text in texts.items()}
        needs = {
            name: [inner for inner in TOKEN.findall(text) if inner in texts and inner != name]
            for name, text in texts.items()
        }
        order, cycles = in_dependency_order(needs)
        for cycle in cycles:
            message = f"variables are defined by one another: {describe_cycle(cycle)}"
            self._problems.error(self.written[cycle[0]].line, message)
        for name in order:
            line = self.written[name].line
            value = self._replace(texts[name], line)
            if name in self._clones:
                value = os.path.join(_absolute(value), name)
            elif name in self._paths:
                value = _absolute(value)
                if not os.path.exists(value):
                    self._problems.error(line, f"the path of dependency '{name}' does not exist: {value}")
            self.values[str(name)] = value

    def _repository(self, name: Text, entry: dict[str, Text]) -> Repository:
        revisions = [str(self.substitute(entry[key])) for key in ("tag", "branch", "hash") if key in entry]
        if len(revisions) > 1:
            self._problems.error(name.line, f"dependency '{name}' takes only one of tag, branch and hash")
        if any(revision.startswith("-") for revision in revisions):
            self._problems.error(name.line, f"the revision of dependency '{name}' cannot start with '-'")
        for key in entry.keys() - {"name", "url", "path", "tag", "branch", "hash"}:
            self._problems.warn(line_of(key), f"'{key}' is ignored; a revision is a tag, branch or hash")
        url = str(self.substitute(entry["url"]))
        return Repository(url, self.values[name], revisions[0] if revisions else None, name.line)


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))
