"""Mistakes in a file, gathered so that the user sees them all at once."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from sos_exec.core.errors import InputError
from sos_exec.core.words import nearest

_MOST_SHOWN = 50


class Problems:
    def __init__(self, path: str) -> None:
        self.path = path
        self._errors: dict[tuple[str, int, str], None] = {}  # ordered sets
        self._warnings: dict[tuple[str, int, str], None] = {}

    def error(self, line: int, message: str, path: str | None = None) -> None:
        """Past a screenful, the search for more stops here with an InputError."""
        self._errors[path or self.path, line, message] = None
        if len(self._errors) >= _MOST_SHOWN:
            raise InputError("\n".join([*_format(self._errors), f"Stopped after {_MOST_SHOWN} mistakes."]))

    def warn(self, line: int, message: str, path: str | None = None) -> None:
        if self.wants_warnings:
            self._warnings[path or self.path, line, f"warning: {message}"] = None

    def fatal(self, line: int, message: str, path: str | None = None) -> InputError:
        """The error to raise for a mistake that makes reading on pointless."""
        self.error(line, message, path)
        return InputError("\n".join(_format(self._errors)))

    @contextlib.contextmanager
    def at(self, line: int, subject: str = "") -> Iterator[None]:
        """Gathers an InputError that does not know its place."""
        try:
            yield
        except InputError as error:
            self.error(line, f"{subject}{error}")

    def raise_errors(self) -> None:
        if self._errors:
            raise InputError("\n".join(_format(self._errors)))

    @property
    def wants_warnings(self) -> bool:
        return len(self._warnings) < _MOST_SHOWN

    @property
    def warnings(self) -> list[str]:
        return _format(self._warnings)


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message: "; did you mean 'x'?", or nothing."""
    match = nearest(word, known, 0.7)
    return f"; did you mean '{match}'?" if match else ""


def _format(found: Iterable[tuple[str, int, str]]) -> list[str]:
    in_order = sorted(found, key=lambda problem: problem[:2])
    return [f"{path}:{line}: {message}" for path, line, message in in_order]
