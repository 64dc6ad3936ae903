"""`$(NAME)` tokens: finding them, and text in which they have been bound to columns of values."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Protocol

# A name may hold a pair of parentheses but no `$(`, so the token found in `$(ls $(DIR))` or `$((1+$(N)))`
# is the innermost.
TOKEN = re.compile(r"\$\(([^()\n]*(?:(?<!\$)\([^()\n]*\)[^()\n]*)*)\)")

_NESTED = re.compile(r"\$\(([^()\s]*)\$\(([^()\n]+)\)([^()\s]*)\)")
_LONGEST_COMPOSED = 1000

# Scripts substitute these all the time, whatever the study's own names are.
SHELL_COMMANDS = frozenset(
    ["arch", "cat", "date", "env", "hostname", "id", "ls", "mktemp", "nproc", "pwd", "tty", "uname", "whoami"]
)


class Column(Protocol):
    """A token's value in each row of the parameter table."""

    def __getitem__(self, row: int, /) -> str: ...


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

    def render(self, row: int) -> str:
        return self._format % tuple([column[row] for column in self._columns])


def compose_names(text: str, values: dict[str, str]) -> str:
    """`$(PATH_$(SITE))` becomes `$(PATH_lab)`, where both are among `values`."""

    def composed(match: re.Match[str]) -> str:
        before, inner, after = match.groups()
        name = before + values.get(inner, "$(")[:_LONGEST_COMPOSED] + after
        return f"$({name})" if name in values else match[0]

    return _NESTED.sub(composed, text)


def resource_key(name: str) -> str | None:
    """KEY in `resources.KEY`, which may also be spelt `resource.KEY`."""
    block, _, key = name.partition(".")
    return key if block in ("resources", "resource") else None
