"""The parameter table: lists, ranges and files of rows, zipped and crossed."""

from __future__ import annotations

import math
import os
from typing import Any

from sos_exec.core.words import counted
from sos_exec.workflow.document import Items, Table, Text, line_of
from sos_exec.workflow.names import LONGEST_NAME
from sos_exec.workflow.plan import Parameter
from sos_exec.workflow.problems import Problems
from sos_exec.workflow.spec import Spec
from sos_exec.workflow.tokens import TOKEN
from sos_exec.workflow.variables import Variables

MAX_ROWS = 2_000_000
MAX_CELLS = 50_000_000

Block = dict[str, Parameter]  # columns of one length


def labelled(key: str, values: list[str], label: str | None = None) -> Parameter:
    pieces = [f"{key}.", ""] if label is None else label.split("%%")
    return Parameter(str(key), values, [value.join(pieces) for value in values])


def count_rows(block: Block) -> int:
    return len(next(iter(block.values())).values) if block else 1


def read_parameters(spec: Spec, variables: Variables, mentioned: set[str], problems: Problems) -> Block:
    """Earlier blocks vary slowest. `mentioned` has the tokens of the steps, for a file's header to match."""
    reader = _Reader(spec, variables, problems)
    for kind, node in spec.sweep.items():
        if kind == "table":
            reader.add_file(node if isinstance(node, Table) else {"file": node}, mentioned)
        elif kind == "cross":
            for key, entry in node.items():
                reader.add_zipped({key: entry})
        elif node:
            reader.add_zipped(node)
    return _cross(reader.blocks)


def warn_of_unused(spec: Spec, used: set[str], problems: Problems) -> None:
    """`$SEED` for `$(SEED)` would quietly run a step once. Tables often have spare columns."""
    for kind in ("cross", "zip"):
        for key in spec.sweep.get(kind, ()):
            if key not in used:
                problems.warn(line_of(key), f"no step mentions $({key}), so it adds no instances")


def _cross(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    rows = math.prod(map(count_rows, blocks))
    table = {}
    outer = 1 if rows else 0
    for block in blocks:
        inner = rows and rows // (outer * count_rows(block))
        for key, (name, *columns) in block.items():
            values, labels = ([cell for cell in column for _ in range(inner)] * outer for column in columns)
            table[key] = Parameter(name, values, labels)
        outer *= count_rows(block)
    return table


class _Reader:
    def __init__(self, spec: Spec, variables: Variables, problems: Problems) -> None:
        self.blocks: list[Block] = []
        self._spec = spec
        self._variables = variables
        self._problems = problems
        self._lines: dict[str, int] = {}
        self._rows = 1

    def add_zipped(self, entries: dict[str, Any]) -> None:
        block: Block = {}
        for key, entry in entries.items():
            values = self._values(key, entry)
            label = entry.get("label") if isinstance(entry, dict) else None
            if label and len(label) > LONGEST_NAME:
                raise self._problems.fatal(
                    line_of(label), f"a label may have {LONGEST_NAME} characters at most"
                )
            if values is None:  # already reported; the name stays known
                values = [""] * count_rows(block)
            elif block and len(values) != count_rows(block):
                self._problems.error(
                    line_of(key),
                    f"parameter '{key}' has {counted(len(values), 'value')} but '{next(iter(block))}' has "
                    f"{count_rows(block)}; these lists are read across as rows, so make them one length, "
                    "or put them under 'parameters: cross:' for every combination",
                )
                values = (values + [""] * count_rows(block))[: count_rows(block)]
            self._claim(key, line_of(key), len(values))
            block[str(key)] = labelled(key, values, label)
        self._add(block)

    def add_file(self, entry: dict[str, Any], mentioned: set[str]) -> None:
        from sos_exec.workflow.tables import read_table

        written = self._variables.substitute(entry["file"])
        path = os.path.join(self._variables.values["SPECROOT"], os.path.expanduser(written))
        columns = read_table(path, entry, mentioned - self._variables.values.keys(), MAX_ROWS, self._problems)
        for key, values in columns.items():
            self._claim(key, written.line, len(values))
        self._add({key: labelled(key, values) for key, values in columns.items()})

    def _add(self, block: Block) -> None:
        self._rows *= max(count_rows(block), 1)
        self.blocks.append(block)

    def _claim(self, key: str, line: int, size: int) -> None:
        if key in self._lines:
            self._problems.error(line, f"parameter '{key}' is already defined, on line {self._lines[key]}")
        elif key in self._variables.values:
            self._problems.warn(line, f"a variable named '{key}' hides this parameter")
        if not size:
            self._problems.warn(line, f"parameter '{key}' has no values, so steps that use any will not run")
        self._lines[key] = line
        rows = self._rows * size
        if rows > MAX_ROWS or rows * len(self._lines) > MAX_CELLS:
            limit = f"{MAX_ROWS:,} rows and {MAX_CELLS:,} values"
            raise self._problems.fatal(
                line, f"with '{key}' the sweep has {rows:,} rows; the limit is {limit}"
            )

    def _warn_of_variables(self, key: str, values: Items) -> None:
        names = (
            (value.line, name)
            for value in values
            if isinstance(value, Text) and "$(" in value
            for name in TOKEN.findall(value)
        )
        for line, name in names:
            if name in self._variables.values:
                advice = f"write it in the step instead, beside $({key})"
                self._problems.warn(line, f"$({name}) in a parameter's value is left for the shell; {advice}")
                return

    def _values(self, key: str, entry: Items | Table) -> list[str] | None:
        if isinstance(entry, Table) and "values" in entry:
            if extra := entry.keys() - {"values", "label"}:
                self._problems.error(entry.line, f"parameter '{key}' has both 'values' and '{min(extra)}'")
            entry = entry["values"]  # type: ignore[assignment]
        if isinstance(entry, Items):
            self._warn_of_variables(key, entry)
            return [self._spec.render(value) for value in entry]
        if "from" not in entry or "to" not in entry:
            self._problems.error(line_of(key), f"parameter '{key}' needs 'values', or 'from' and 'to'")
            return None
        from sos_exec.workflow.ranges import expand_range

        bounds = {
            name: self._variables.substitute(text) for name, text in entry.items() if isinstance(text, Text)
        }
        try:
            return expand_range(bounds, MAX_ROWS)
        except ValueError as error:
            self._problems.error(entry.line, f"the range of parameter '{key}' {error}")
            return None
