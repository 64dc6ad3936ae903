"""`$(NAME)` tokens: finding them, and text in which they have been bound to columns of values."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

# A name holds no parenthesis, so the innermost token of `$(ls $(DIR))` or `$((1+$(N)))` is the one found.
TOKEN = re.compile(r"\$\(([^()\n]+)\)")

Column = Sequence[str]  # a token's value in each row of the parameter table


class Template:
    """Text that may differ from row to row."""

    __slots__ = ("_columns", "_format")

    def __init__(self, text: str, lookup: Callable[[str], str | Column | None]) -> None:
        """A token for which `lookup` gives None stays as written. Values are not searched for tokens."""
        self._columns: list[Column] = []
        pieces = TOKEN.split(text.replace("%", "%%"))
        for position in range(1, len(pieces), 2):
            value = lookup(pieces[position].replace("%%", "%"))
            if value is None:
                pieces[position] = f"$({pieces[position]})"
            elif isinstance(value, str):
                pieces[position] = value.replace("%", "%%")
            else:
                pieces[position] = "%s"
                self._columns.append(value)
        self._format = "".join(pieces)

    @property
    def varies(self) -> bool:
        return bool(self._columns)

    def render(self, row: int) -> str:
        return self._format % tuple([column[row] for column in self._columns])


def substitute(text: str, values: dict[str, str]) -> str:
    return TOKEN.sub(lambda token: values.get(token[1], token[0]), text) if "$(" in text else text
