"""The shape that a YAML file must have: one definition checks it and gives its JSON Schema."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from sos_exec.workflow.document import Items, Node, Table, Text, line_of
from sos_exec.workflow.problems import Problems, suggestion

Schema = dict[str, Any]


class Shape:
    """On its own, it accepts anything."""

    kind: type | tuple[type, ...] = (Text, Items, Table)
    expected = "a value"

    def check(self, node: Node, what: str, problems: Problems) -> Any:
        """The node without its faulty parts, or None, so that a reader can go on to find more mistakes."""
        if isinstance(node, self.kind):
            return self._check_inside(node, what, problems)
        self._refuse(node, what, problems)
        return None

    def schema(self) -> Schema:
        return {}

    def _check_inside(self, node: Any, what: str, problems: Problems) -> Any:
        return node

    def _refuse(self, node: Node, what: str, problems: Problems) -> None:
        if isinstance(node, Text):
            found = "empty" if node.is_null or not node.strip() else repr(node[:60])
        else:
            found = "a list" if isinstance(node, Items) else "a mapping"
        hint = "; quote text that holds ': '" if self.kind is Text and isinstance(node, Table) else ""
        problems.error(node.line, f"{what} must be {self.expected}, not {found}{hint}")


class Scalar(Shape):
    kind = Text

    def __init__(
        self, expected: str = "text", pattern: str | None = None, *, blank: bool = False, **bare: Any
    ) -> None:
        """`bare` is the schema of the numbers or booleans that an editor takes such text for."""
        self.expected = expected
        self._pattern = pattern
        self._blank = blank
        self._bare = bare or {"type": ["number", "boolean"]}

    def accepts(self, text: str) -> bool:
        if self._pattern:
            return re.fullmatch(self._pattern, text) is not None
        return self._blank or bool(text.strip())

    def schema(self) -> Schema:
        schema = {**self._bare, "type": ["string", *self._bare.get("type", ())]}
        if self._pattern or not self._blank:
            schema["pattern"] = f"^({self._pattern})$" if self._pattern else r"\S"
        return schema

    def _check_inside(self, node: Text, what: str, problems: Problems) -> Text | None:
        if self.accepts(node) and not node.is_null:
            return node
        self._refuse(node, what, problems)
        return None


class ListOf(Shape):
    kind = Items
    expected = "a list"

    def __init__(self, item: Shape, noun: str = "") -> None:
        self._item = item
        self._noun = noun

    def schema(self) -> Schema:
        return {"type": ["array"], "items": self._item.schema()}

    def _check_inside(self, node: Items, what: str, problems: Problems) -> Items:
        what = self._noun or f"an entry of {what}"
        checked = (self._item.check(item, what, problems) for item in node)
        sound = Items(item for item in checked if item is not None)
        sound.line = node.line
        return sound


class MapOf(Shape):
    """A mapping whose keys are the user's own names."""

    kind = Table
    expected = "a mapping"

    def __init__(self, value: Shape, noun: str) -> None:
        self._value = value
        self._noun = noun

    def schema(self) -> Schema:
        return {"type": ["object"], "additionalProperties": self._value.schema()}

    def _check_inside(self, node: Table, what: str, problems: Problems) -> Table:
        sound = Table()
        sound.line = node.line
        for name, value in node.items():
            if (checked := self._value.check(value, f"{self._noun} '{name}'", problems)) is not None:
                sound[name] = checked
        return sound


class Fields(Shape):
    """A mapping with known keys. One left empty counts as absent."""

    kind = Table
    expected = "a mapping"

    def __init__(
        self,
        fields: dict[str, Shape],
        required: Iterable[str] = (),
        *,
        others: bool = False,
        hint: str = "",
    ) -> None:
        """With `others`, unknown keys are left for the reader to judge. Else `hint` says what to do."""
        self.fields = fields
        self._required = tuple(required)
        self._others = others
        self._hint = hint

    def schema(self) -> Schema:
        properties: dict[str, Schema] = {}
        for key, shape in self.fields.items():
            properties[key] = shape.schema() if key in self._required else _or_null(shape.schema())
        return {
            "type": ["object"],
            "properties": properties,
            "required": list(self._required),
            "additionalProperties": self._others,
        }

    def _check_inside(self, node: Table, what: str, problems: Problems) -> Table | None:
        sound = Table()
        sound.line = node.line
        for key, value in node.items():
            shape = self.fields.get(key)
            if shape is None and self._others:
                sound[key] = value
            elif shape is None:
                advice = suggestion(key, self.fields) or f"; {self._hint or self._choices()}"
                problems.error(line_of(key), f"unknown key '{key}' in {what}{advice}")
            elif isinstance(value, Text) and value.is_null and key not in self._required:
                continue
            elif (checked := shape.check(value, f"'{key}'", problems)) is not None:
                sound[key] = checked
        for key in self._required:
            if key not in node:
                problems.error(node.line, f"{what} needs '{key}'")
        return sound if all(key in sound for key in self._required) else None

    def _choices(self) -> str:
        return f"it takes {', '.join(self.fields)}"


class OneOf(Shape):
    """Text, a list or a mapping, each with its own shape."""

    def __init__(self, *options: Shape) -> None:
        self._options = options
        self.expected = " or ".join(option.expected for option in options)

    def schema(self) -> Schema:
        return {"anyOf": [option.schema() for option in self._options]}

    def _check_inside(self, node: Node, what: str, problems: Problems) -> Any:
        for option in self._options:
            if isinstance(node, option.kind):
                return option.check(node, what, problems)
        self._refuse(node, what, problems)
        return None


class Described(Shape):
    """A field with the words that an editor shows for it."""

    def __init__(self, shape: Shape, description: str) -> None:
        self.shape = shape
        self._description = description

    def check(self, node: Node, what: str, problems: Problems) -> Any:
        return self.shape.check(node, what, problems)

    def schema(self) -> Schema:
        return {"description": self._description, **self.shape.schema()}


def _or_null(schema: Schema) -> Schema:
    if "anyOf" in schema:
        return {**schema, "anyOf": [*schema["anyOf"], {"type": "null"}]}
    return {**schema, "type": [*schema["type"], "null"]} if "type" in schema else schema
