"""Parameter rows from a CSV or TSV file, as spreadsheets save them."""

from __future__ import annotations

import csv
import io
import math
import re
from typing import Any

from sos_exec.core.errors import InputError
from sos_exec.workflow.document import as_native, read_text
from sos_exec.workflow.problems import Problems
from sos_exec.workflow.tokens import SHELL_COMMANDS

_DELIMITERS = "\t;,|"
_HEADER_WITHIN = 30  # lines
_COMMA_NUMBER = re.compile(
    r"[-+]?(?:[0-9]+|[0-9]{1,3}(?:[., \xa0][0-9]{3})+),[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?"
)
_DECIMAL_COMMA = re.compile(
    r"[-+]?(?:[0-9]+|[1-9][0-9]{0,2}(?:[. \xa0][0-9]{3})+),[0-9]+(?:[eE][-+]?[0-9]+)?"
)
_POINTED_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}(?:\.[0-9]{3})+")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_TOTALS = ("total", "totals", "grand total", "sum")
_FORMULA_ERRORS = frozenset(["#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"])

Row = tuple[int, list[str]]  # its line, and its cells


def read_table(
    path: str, options: dict[str, Any], mentioned: set[str], most_rows: int, problems: Problems
) -> dict[str, list[str]]:
    """The columns by name, spelt as the `mentioned` token where only case or spaces differ."""
    line = options["file"].line
    if path.lower().endswith((".xlsx", ".xls", ".ods", ".numbers")):
        raise problems.fatal(line, f"{path} is a workbook; save its sheet as CSV UTF-8")
    encoding = options.get("encoding")
    try:
        text = read_text(path, encoding or "UTF-8")
    except InputError as error:
        advice = (
            ", or give the table an 'encoding' such as cp1252 or utf-16" if "save it" in str(error) else ""
        )
        raise problems.fatal(line, f"{error}{advice}") from None
    table = _Table(path, mentioned, problems)
    rows = table.read_rows(text, most_rows)
    return table.read_columns(rows, options.get("decimal"))


def _loosely(name: str) -> str:
    return re.sub(r"[\s_]+", "_", name.lower())


class _Table:
    def __init__(self, path: str, mentioned: set[str], problems: Problems) -> None:
        self._path = path
        self._problems = problems
        self._mentioned = mentioned
        self._spellings = {_loosely(name): name for name in sorted(mentioned - SHELL_COMMANDS, reverse=True)}

    def read_rows(self, text: str, most: int) -> list[Row]:
        """The header, then every row that holds something."""
        lines = io.StringIO(text).readlines()
        start, delimiter = self._find_header(lines[:_HEADER_WITHIN])
        # Strictness would refuse a space after a closing quote, so an open quote is caught by a last row.
        reader = csv.reader([*lines[start:], "\n", "end"], delimiter=delimiter, skipinitialspace=True)
        rows: list[Row] = []
        line = start + 1
        try:
            for cells in reader:
                cells = [as_native(cell.strip()) for cell in cells]
                if any(cells):
                    rows.append((line, cells))
                if len(rows) > most + 2:
                    raise self._fatal(line, f"the table has more than the limit of {most:,} rows")
                line = start + reader.line_num + 1
        except csv.Error as error:
            raise self._fatal(line, f"{error}; is a quote left open here?") from None
        line, cells = rows.pop()
        if cells != ["end"]:
            raise self._fatal(line, "a quote opens here and never closes")
        if len(rows) < 2:
            raise self._fatal(start + 1, "the table needs a header that names the parameters, then rows")
        return rows

    def read_columns(self, rows: list[Row], decimal: str | None) -> dict[str, list[str]]:
        (header_line, header), *body = rows
        names = self._read_names(header_line, header)
        columns: dict[str, list[str]] = {name: [] for name in names.values()}
        used = {position: name for position, name in names.items() if name in self._mentioned}
        lines = []
        first, last = min(names), max(names)
        for line, cells in body:
            if cells == header:  # from files that were joined
                continue
            if any(cells[len(header) :]) or (len(cells) > last + 1 and any(cells[last + 1 :])):
                self._error(
                    line, "this row has more cells than the header; quote a value that holds the separator"
                )
            written = len(cells)
            cells += [""] * (last + 1 - written)
            if len(names) > 1 and cells[first].startswith("#") and not any(cells[first + 1 :]):
                continue
            for position, name in used.items():
                if position >= written:
                    self._error(line, f"'{name}' is missing from this row; an empty cell needs its separator")
                cells[position] = self._read_cell(line, name, cells[position], decimal, cells)
            for position, name in names.items():
                columns[name].append(cells[position])
            lines.append(line)
        self._find_strays(columns, lines)
        return columns

    def _find_header(self, lines: list[str]) -> tuple[int, str]:
        """Titles may stand above it, so it is the first line that names the most of what the steps use."""
        best, found = (0, 0), (0, ",")
        for number, line in enumerate(lines):
            if re.match(r'"?sep=.', line, re.IGNORECASE):
                continue
            for delimiter in _DELIMITERS:
                cells = [cell.strip().strip('"').strip() for cell in line.split(delimiter)]
                named = sum(
                    cell in self._mentioned or _loosely(cell) in self._spellings for cell in set(cells)
                )
                score = named, sum(map(bool, cells))
                if score > best and (named > best[0] or not best[1] or number == found[0]):
                    best, found = score, (number, delimiter)
        if best[1] == 1 and not re.search(f"[{_DELIMITERS}]", lines[found[0]]):
            return found[0], "\t"  # one column: a spreadsheet that separates by ';' leaves its commas bare
        return found

    def _read_names(self, line: int, header: list[str]) -> dict[int, str]:
        names: dict[int, str] = {}
        exact = self._mentioned.intersection(header)
        for position, cell in enumerate(header):
            spelling = self._spellings.get(_loosely(cell), cell)
            if cell:
                names[position] = cell if cell in exact or spelling in exact else spelling
        if all(_NUMBER.fullmatch(name) for name in names.values()):
            raise self._fatal(line, "the first row must name the parameters, but holds numbers")
        if not self._mentioned.intersection(names.values()):
            listed = ", ".join(f"$({name[:30]})" for name in list(names.values())[:8])
            raise self._fatal(line, f"no step uses any of {listed}; the header must name the parameters")
        seen = set()
        for name in names.values():
            if name in seen:
                raise self._fatal(line, f"two columns are named '{name}'")
            seen.add(name)
        return names

    def _find_strays(self, columns: dict[str, list[str]], lines: list[int]) -> None:
        """Rows of units or totals look like any other, and would be run."""
        if len(lines) < 3:
            return
        numeric = {name: cells for name, cells in columns.items() if all(map(_NUMBER.fullmatch, cells[1:]))}
        if len(numeric) > 1 and not any(_NUMBER.fullmatch(cells[0]) for cells in numeric.values()):
            self._warn(
                lines[0], "this row has words where the others have numbers; remove it if it gives units"
            )
        elif any(cells[-1].lower().rstrip(":") in _TOTALS for cells in columns.values()) and any(
            _NUMBER.fullmatch(cells[0]) and math.isclose(sum(map(float, cells[:-1])), float(cells[-1]))
            for cells in numeric.values()
        ):
            self._error(lines[-1], "this row adds up the others; remove it")
        for name in self._mentioned.intersection(columns):
            cells = columns[name]
            if "" in cells:
                self._warn(lines[cells.index("")], f"'{name}' is empty here, so $({name}) will be too")

    def _warn(self, line: int, message: str) -> None:
        self._problems.warn(line, message, self._path)

    def _read_cell(self, line: int, name: str, cell: str, decimal: str | None, row: list[str]) -> str:
        if not cell and sum(map(bool, row)) == 1 and len(row) > 2:
            self._error(
                line, f"'{name}' is empty in a row of one cell; remove the row if it is a note or a total"
            )
        elif cell in _FORMULA_ERRORS:
            self._error(line, f"'{name}' holds the spreadsheet's error {cell}")
        elif decimal == "," and _DECIMAL_COMMA.fullmatch(cell):
            return re.sub(r"[. \xa0]", "", cell).replace(",", ".")
        elif decimal == "," and (_POINTED_THOUSANDS.fullmatch(cell) or _COMMA_NUMBER.fullmatch(cell)):
            advice = "write it with no mark between thousands, and a comma before any decimals"
            self._error(line, f"'{name}' holds {cell}, which is unclear with `decimal: \",\"`; {advice}")
        elif not decimal and "," in cell and _COMMA_NUMBER.fullmatch(cell):
            raise self._fatal(
                line,
                f"'{name}' holds {cell}: give the table `decimal: \",\"` if that comma is a decimal mark, "
                'or `decimal: "."` to pass it on as it is',
            )
        return cell

    def _error(self, line: int, message: str) -> None:
        self._problems.error(line, message, self._path)

    def _fatal(self, line: int, message: str) -> InputError:
        return self._problems.fatal(line, message, self._path)
