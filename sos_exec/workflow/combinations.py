"""The distinct combinations of some parameters, and the directories named after them."""

from __future__ import annotations

from collections.abc import Sequence

from sos_exec.workflow.names import LONGEST_NAME, make_distinct, sanitise
from sos_exec.workflow.parameters import Block


class Combinations:
    """Steps that use the same parameters share one of these. With no parameters there is one combination."""

    def __init__(self, table: Block, keys: tuple[str, ...]) -> None:
        self.keys = keys
        self._columns = [column for key in keys for column in (table[key].labels, table[key].values)]
        numbers: dict[tuple[str, ...], int] = {}
        self.number_of_row = [
            numbers.setdefault(cells, len(numbers)) for cells in zip(*self._columns, strict=True)
        ]
        self.rows: list[int] = [] if keys else [0]  # the first of each combination
        for row, number in enumerate(self.number_of_row):
            if number == len(self.rows):
                self.rows.append(row)
        self.labels = [".".join(cells[::2]) for cells in numbers]
        self.directories = make_distinct(
            [sanitise(label) for label in self.labels], self.identity, LONGEST_NAME
        )

    def identity(self, number: int) -> list[str]:
        return [column[self.rows[number]] for column in self._columns]


class Workspaces:
    """One step's workspace for each row."""

    __slots__ = ("_directories", "_number_of_row", "_parent")

    def __init__(self, parent: str, directories: Sequence[str], number_of_row: Sequence[int]) -> None:
        self._parent = parent
        self._directories = directories
        self._number_of_row = number_of_row

    def __getitem__(self, row: int) -> str:
        return f"{self._parent}/{self._directories[self._number_of_row[row]]}"
