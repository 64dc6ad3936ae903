"""The interface of a launcher recipe, and its typed parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from sos_exec.core.errors import InputError
from sos_exec.core.words import did_you_mean
from sos_exec.systems.mpi.layout import Layout

Values = Mapping[str, Any]  # only what is known has a key

TYPES = ("integer", "text", "flag", "choice", "list", "mapping")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Parameter(NamedTuple):
    type: str = "text"  # one of TYPES
    default: Any = None
    choices: tuple[str, ...] = ()
    minimum: int = 0
    required: bool = False
    requires: tuple[str, ...] = ()  # others that must be given with it

    def convert(self, written: Any) -> Any:
        """The value of what the user wrote. Raises InputError with what it should have been."""
        if self.type == "mapping":
            if not isinstance(written, dict):
                raise InputError("a mapping, such as {name: value}")
            return [pair for key, value in written.items() for pair in _pairs(key, value)]
        if self.type == "list":
            items = written if isinstance(written, list) else [written]
            if any(isinstance(item, list | dict | None) for item in items):
                raise InputError("a list of words, such as [a, b]")
            return [("", str(item)) for item in items]
        text = "" if isinstance(written, list | dict) else str(written).strip()
        if self.type == "integer":
            if not (text.isdecimal() and len(text) < 19 and int(text) >= self.minimum):
                raise InputError(f"a whole number from {self.minimum} up")
            return int(text)
        if self.type == "flag":
            if text.lower() not in _FLAGS:
                raise InputError("true or false")
            return _FLAGS[text.lower()]
        if self.type == "choice":
            by_lower_case = {choice.lower(): choice for choice in self.choices}
            if text.lower() not in by_lower_case:
                raise InputError(f"one of {', '.join(self.choices)}")
            return by_lower_case[text.lower()]
        if not text:
            raise InputError("text")
        return text


def _pairs(key: str, value: Any) -> list[tuple[str, str]]:
    """`setopt: {a: 1, b: 2}` repeats its key, with `a=1` and `b=2`."""
    if isinstance(value, dict):
        return [
            (key, f"{inner}.{sub}" if isinstance(each, dict) else f"{inner}={sub}")
            for name, each in value.items()
            for inner, sub in _pairs(name, each)
        ]
    items = value if isinstance(value, list) else [value]
    return [(key, "" if item is None else str(item)) for item in items]


class Recipe:
    """Makes the words that go before an MPI program. Subclass it for a launcher that needs arithmetic."""

    program = ""
    parameters: Mapping[str, Parameter] = {}

    def words(self, layout: Layout, values: Values) -> list[str]:
        """The launcher and its arguments, unquoted. `values` has the parameters, checked and converted.

        Every token is first expanded with no shares in its layout: raise InputError then, if at all.
        """
        raise NotImplementedError


def read_parameters(name: str, recipe: Recipe, settings: Values, explicit: Values) -> dict[str, Any]:
    """From a step's `settings`, where other keys are not ours, and from `explicit`, where all must be."""
    known = recipe.parameters
    for key in explicit:
        if key not in known:
            hint = did_you_mean(key, known) or f"; it takes {', '.join(map(repr, known)) or 'none'}"
            raise InputError(f"mpi_args: the launcher '{name}' has no parameter '{key}'{hint}")
    given = {
        key: value for key, value in {**settings, **explicit}.items() if key in known and value is not None
    }
    values = {}
    for key, parameter in known.items():
        written = given.get(key, parameter.default)
        if written is None:
            if parameter.required:
                raise InputError(f"the launcher '{name}' needs '{key}'; add it under mpi_args")
            continue
        try:
            value = parameter.convert(written)
        except InputError as expected:
            shown = repr(written)[:60]
            raise InputError(f"'{key}' of the launcher '{name}' must be {expected}, not {shown}") from None
        if value is not False:
            values[key] = value
    for key in given.keys() & values.keys():
        for other in known[key].requires:
            if other not in values:
                raise InputError(
                    f"'{key}' of the launcher '{name}' needs '{other}' too; add it under mpi_args"
                )
    return values
