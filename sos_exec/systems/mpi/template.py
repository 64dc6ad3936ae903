"""Launcher recipes written as data."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from sos_exec.core.errors import InputError
from sos_exec.core.words import did_you_mean
from sos_exec.systems.mpi.layout import Layout
from sos_exec.systems.mpi.recipe import TYPES, Parameter, Recipe, Values

VALUES = (
    *("ranks", "nodes", "cores", "threads", "gpus", "gpus_per_rank", "ranks_per_host"),
    *("hosts", "host_ranks", "rank_hosts", "placed", "uneven", "several_hosts"),
    *("system", "component", "rsh", "tools", "unique"),
)
KEYS = ("program", "version", "parameters", "environment", "before", "arguments")

_FIELD = re.compile(r"\{([\w -]+)\}")


class Malformed(InputError):
    """A mistake under one key of a recipe."""

    def __init__(self, message: str, *keys: str) -> None:
        super().__init__(message)
        self.keys = keys


class Group(NamedTuple):
    """Words that are used or left out together."""

    words: tuple[str, ...]
    when: str | None = None
    unless: str | None = None
    each: str | None = None  # a list or mapping parameter: the words repeat with its {key} and {value}

    def render(self, values: Values) -> Iterator[str]:
        if (self.when and self.when not in values) or self.unless in values:
            return
        for key, value in values.get(self.each, ()) if self.each else [("", "")]:
            known = {**values, "key": key, "value": value} if self.each else values
            if all(field in known for word in self.words for field in _FIELD.findall(word)):
                for word in self.words:  # a key with no value is a switch
                    yield _fill(word.removesuffix("={value}") if self.each and not value else word, known)


def _fill(word: str, values: Values) -> str:
    return _FIELD.sub(lambda field: str(values[field[1]]), word)


class TemplateRecipe(Recipe):
    def __init__(self, entry: dict[str, Any]) -> None:
        """Raises Malformed."""
        check_keys(entry, KEYS)
        self.program = text_of(entry, "program")
        self.version = text_of(entry, "version") if "version" in entry else None
        try:
            re.compile(self.version or "")
        except re.error as error:
            raise Malformed(f"'version' is not a regular expression: {error}", "version") from None
        declared = entry.get("parameters") or {}
        if not isinstance(declared, dict):
            raise Malformed("'parameters' must be a mapping, such as {depth: {type: integer}}", "parameters")
        self.parameters = {name: _parameter(name, fields, declared) for name, fields in declared.items()}
        self._environment, self._before, self._arguments = (
            self._groups(entry, key) for key in ("environment", "before", "arguments")
        )

    def words(self, layout: Layout, values: Values) -> list[str]:
        values = {**_layout_values(layout), **values}
        environment, before, arguments = (
            [word for group in groups for word in group.render(values)]
            for groups in (self._environment, self._before, self._arguments)
        )
        return [*(["env", *environment] if environment else []), *before, self.program, *arguments]

    def _groups(self, entry: dict[str, Any], key: str) -> list[Group]:
        items = entry.get(key) or []
        if not isinstance(items, list):
            raise Malformed(f"'{key}' must be a list, such as [-n, \"{{ranks}}\"]", key)
        try:
            groups = [self._group(item) for item in items]
        except Malformed as error:
            raise Malformed(f"'{key}': {error}", key) from None
        if key == "environment" and any("=" not in word for group in groups for word in group.words):
            raise Malformed("each word under 'environment' must be NAME=VALUE", key)
        return groups

    def _group(self, item: Any) -> Group:
        fields = item if isinstance(item, dict) else {"words": item}
        if len(fields) == 1 and None in fields.values() and "words" not in fields:
            raise Malformed(f"YAML takes {{{next(iter(fields))}}} for a mapping; put it in quotes")
        check_keys(fields, Group._fields)
        words = fields.get("words")
        words = words if isinstance(words, list) else [words]
        if not all(isinstance(word, str) for word in words):
            raise Malformed('each word must be text; put one like "{ranks}" in quotes')
        group = Group(tuple(words), **{key: text_of(fields, key) for key in fields if key != "words"})
        plural = [
            name for name, parameter in self.parameters.items() if parameter.type in ("list", "mapping")
        ]
        if group.each and group.each not in plural:
            raise Malformed(f"'each' must name a list or mapping parameter, not '{group.each}'")
        known = [*VALUES, *self.parameters, *(("key", "value") if group.each else ())]
        used = [field for word in words for field in _FIELD.findall(word)]
        for name in filter(None, (group.when, group.unless, *used)):
            if name not in known:
                hint = did_you_mean(name, known) or "; declare it under 'parameters'"
                raise Malformed(f"there is no value '{name}'{hint}")
        if name := next((name for name in used if name in plural), None):
            raise Malformed(f"'{name}' holds several values; write {{each: {name}, words: [\"{{value}}\"]}}")
        return group


def check_keys(entry: dict[str, Any], known: tuple[str, ...], *above: str) -> None:
    for key in entry:
        if key not in known:
            hint = did_you_mean(key, known) or f"; the keys are {', '.join(known)}"
            raise Malformed(f"unknown key '{key}'{hint}", *above, key)


def text_of(entry: dict[str, Any], key: str) -> str:
    value = entry.get(key)
    if not (value and isinstance(value, str)):
        raise Malformed(f"'{key}' must be given, as text", key)
    return value


# The fields of a parameter are themselves typed.
_PARAMETER_FIELDS = {
    "type": Parameter("choice", choices=TYPES),
    "choices": Parameter("list"),
    "minimum": Parameter("integer"),
    "required": Parameter("flag"),
    "requires": Parameter("list"),
}


def _parameter(name: str, fields: Any, declared: dict[str, Any]) -> Parameter:
    def mistake(message: str) -> Malformed:
        return Malformed(f"parameter '{name}': {message}", "parameters", name)

    if name in (*VALUES, "key", "value"):
        raise mistake("that is the name of a built-in value; choose another")
    fields = fields if isinstance(fields, dict) else {"type": fields or "text"}
    check_keys(fields, Parameter._fields, "parameters", name)
    converted = {"default": fields.get("default")}
    for key in fields.keys() - {"default"}:
        try:
            value = _PARAMETER_FIELDS[key].convert(fields[key])
        except InputError as expected:
            raise mistake(f"'{key}' must be {expected}") from None
        converted[key] = tuple(item for _, item in value) if isinstance(value, list) else value
    parameter = Parameter(**converted)
    if (parameter.type == "choice") != bool(parameter.choices):
        raise mistake("'choices' and 'type: choice' go together")
    for other in parameter.requires:
        if other not in declared:
            raise mistake(f"it requires '{other}', which is not a parameter{did_you_mean(other, declared)}")
    try:
        if parameter.default is not None:
            parameter.convert(parameter.default)
    except InputError as expected:
        raise mistake(f"its default must be {expected}") from None
    return parameter


def _layout_values(layout: Layout) -> dict[str, Any]:
    shares, per_host = layout.shares, layout.ranks_per_host
    values = {
        "ranks": layout.ranks,
        "nodes": layout.nodes,
        "cores": layout.cores,
        "threads": layout.cores > 1 and layout.cores,
        "gpus": layout.gpus,
        "gpus_per_rank": layout.gpus // (per_host or layout.ranks),
        "ranks_per_host": per_host,
        "hosts": ",".join(share.host for share in shares),
        "host_ranks": layout.host_ranks,
        "rank_hosts": ",".join(share.host for share in shares for _ in range(share.ranks)),
        "placed": bool(shares),
        "unique": shares and os.urandom(8).hex(),
        "uneven": bool(shares) and per_host is None,
        "several_hosts": len(shares) > 1,
    }
    return {name: value for name, value in values.items() if value}
