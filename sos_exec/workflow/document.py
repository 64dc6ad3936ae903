"""YAML as text with line numbers: every scalar stays as typed, and every node knows where it stands.

The tree is built from libyaml's events, because its own composer recurses without limit and its
constructor would turn `3.10`, `010`, `no` and `1:30` into something else.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from typing import Any, Union

import yaml

from sos_exec.core.errors import InputError
from sos_exec.workflow.problems import Problems

MAX_BYTES = 64 << 20
MAX_DEPTH = 64
MAX_ALIASED = 20_000_000  # nodes and characters that aliases may stand for, in all

_NULLS = frozenset(["", "~", "null", "Null", "NULL"])
_ODD_SPACE = re.compile(r"^[ -]*\xa0|:\xa0")  # where YAML needs a plain one
_Loader = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader


class Text(str):
    """A scalar, or a key."""

    line = 1
    style = ""  # empty if written bare; else its quote, or the | or > of a block

    @property
    def is_null(self) -> bool:
        return not self.style and self in _NULLS


class Items(list["Node"]):
    line = 1


class Table(dict[str, "Node"]):
    """Its keys are `Text` too."""

    line = 1

    def line_of(self, key: str) -> int:
        return next((line_of(own) for own in self if own == key), self.line)


Node = Union[Text, Items, Table]  # noqa: UP007


def line_of(text: str) -> int:
    """Where a key or a scalar stands."""
    return text.line if isinstance(text, Text) else 1


def located(text: str, like: Text) -> Text:
    """New text that stands where `like` does."""
    node = Text(text)
    node.line, node.style = like.line, like.style
    return node


def line_within(text: Text, offset: int) -> int:
    """Where a scalar's own line `offset` stands; only a literal block keeps its line breaks."""
    return text.line + 1 + offset if text.style == "|" else text.line


def scalars(node: Node) -> Iterator[Text]:
    if isinstance(node, Text):
        yield node
    else:
        for inner in node.values() if isinstance(node, Table) else node:
            yield from scalars(inner)


def map_scalars(node: Node, change: Callable[[Text], str | None]) -> Node:
    """A copy with each scalar changed, except where `change` gives None."""
    if isinstance(node, Text):
        changed = change(node)
        return node if changed is None else located(changed, node)
    copy: Items | Table
    if isinstance(node, Table):
        copy = Table({key: map_scalars(inner, change) for key, inner in node.items()})
    else:
        copy = Items(map_scalars(inner, change) for inner in node)
    copy.line = node.line
    return copy


def read_text(path: str, encoding: str = "UTF-8") -> str:
    """The contents of a file, with plain line ends and no byte order mark."""
    try:
        with open(path, encoding=encoding) as file:
            text = file.read(MAX_BYTES + 1).removeprefix("\ufeff")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except LookupError:
        raise InputError(f"{path}: there is no encoding named '{encoding}'") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{path}: is not {encoding} text; save it as UTF-8")
    if len(text) > MAX_BYTES:
        raise InputError(f"{path}: is larger than the limit of {MAX_BYTES >> 20} MB")
    return text


def as_native(text: str) -> str:
    """Text whose UTF-8 bytes survive the way to a script, whatever the locale."""
    return text if text.isascii() else os.fsdecode(text.encode())


def parse_document(text: str, problems: Problems) -> Node:
    """Bad syntax raises InputError; a repeated key is added to `problems`. An empty file is a null."""
    loader = _Loader(text)
    try:
        return _build(loader, problems)
    except yaml.MarkedYAMLError as error:
        raise problems.fatal(*_explain(error, text)) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise problems.fatal(line, "holds a control character; remove it, or save as UTF-8") from None


def plain(node: Node) -> Any:
    """The same data as dicts, lists, strings and None."""
    if isinstance(node, Text):
        return None if node.is_null else str(node)
    if isinstance(node, Items):
        return [plain(item) for item in node]
    return {str(key): plain(value) for key, value in node.items()}


def typed(node: Node) -> Any:
    """Like `plain`, with bare scalars as the numbers and booleans that YAML takes them for."""
    if isinstance(node, Items):
        return [typed(item) for item in node]
    if isinstance(node, Table):
        return {typed(key) if isinstance(key, Text) else key: typed(value) for key, value in node.items()}
    loader = yaml.SafeLoader("")
    tag = loader.resolve(yaml.ScalarNode, str(node), (not node.style, True))
    try:
        return loader.construct_object(yaml.ScalarNode(tag, str(node)))
    except (ValueError, yaml.YAMLError):  # shaped like a date, say, but not one
        return str(node)


class _Open:
    """A list or mapping that is still being read."""

    __slots__ = ("anchor", "depth", "entries", "node", "weight_before")

    def __init__(self, node: Items | Table, anchor: str | None, weight_before: int) -> None:
        self.node = node
        self.anchor = anchor
        self.weight_before = weight_before
        self.depth = 1
        self.entries: list[Node] = node if isinstance(node, Items) else []  # keys and values in turn


def _build(loader: Any, problems: Problems) -> Node:
    documents = Items()
    stack = [_Open(documents, None, 0)]
    anchors: dict[str, tuple[Node, int, int]] = {}  # with its weight and depth
    weight = aliased = 0
    node: Node
    while (event := loader.get_event()) is not None:
        kind, line = type(event), event.start_mark.line + 1
        if kind is yaml.ScalarEvent:
            node = Text(as_native(event.value))
            node.line = line
            if event.style or event.tag:
                node.style = event.style or '"'
                _check_quoted(node, event.tag, problems)
            weight += 1 + len(node)
            if event.anchor:
                anchors[event.anchor] = node, 1 + len(node), 0
            stack[-1].entries.append(node)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if len(stack) > MAX_DEPTH:
                raise problems.fatal(line, f"nested deeper than the limit of {MAX_DEPTH} levels")
            node = Table() if kind is yaml.MappingStartEvent else Items()
            node.line = line
            stack[-1].entries.append(node)
            stack.append(_Open(node, event.anchor, weight))
            weight += 1
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            closed = stack.pop()
            if isinstance(closed.node, Table):
                _fill(closed.node, closed.entries, problems)
            if closed.anchor:
                anchors[closed.anchor] = closed.node, weight - closed.weight_before, closed.depth
            stack[-1].depth = max(stack[-1].depth, closed.depth + 1)
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise problems.fatal(
                    line, f"no anchor &{event.anchor} ends above; quote text that starts with *"
                )
            node, size, depth = anchors[event.anchor]
            weight += size
            aliased += size
            if aliased > MAX_ALIASED:
                raise problems.fatal(line, f"aliases expand past the limit of {MAX_ALIASED:,} characters")
            if len(stack) + depth > MAX_DEPTH + 1:
                raise problems.fatal(line, f"nested deeper than the limit of {MAX_DEPTH} levels")
            stack[-1].depth = max(stack[-1].depth, depth + 1)
            stack[-1].entries.append(node)
    filled = [document for document in documents if not (isinstance(document, Text) and document.is_null)]
    if len(filled) > 1:
        raise problems.fatal(filled[1].line, "a second YAML document starts here; remove the '---' above it")
    return filled[0] if filled else Text()


def _check_quoted(node: Text, tag: str | None, problems: Problems) -> None:
    if "\0" in node:
        problems.error(node.line, "text cannot hold a NUL character")
    if tag and not tag.startswith("tag:yaml.org,2002:"):
        problems.error(node.line, f"YAML takes '{tag}' for a tag; quote text that starts with !")


def _fill(table: Table, entries: list[Node], problems: Problems) -> None:
    merged: list[Node] = []
    for key, value in zip(entries[::2], entries[1::2], strict=True):
        if not isinstance(key, Text):
            problems.error(key.line, "a key must be text; quote a value that starts with { or [")
        elif key == "<<" and not key.style:
            merged += value if isinstance(value, Items) else [value]
        elif key in table:
            problems.error(key.line, f"'{key}' is repeated; it first appears on line {table.line_of(key)}")
        else:
            table[key] = value
    for source in merged:
        if isinstance(source, Table):
            for name, value in source.items():
                table.setdefault(name, value)
        else:
            problems.error(source.line, "'<<' needs a mapping, or a list of mappings")


def _explain(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    mark = error.problem_mark or error.context_mark
    line = mark.line + 1 if mark else 1
    lines = text.split("\n")
    written = lines[min(line, len(lines)) - 1]
    message = f"not valid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line + 1 != line:
        message += f" {error.context} from line {error.context_mark.line + 1}"
    indentation = written[: len(written) - len(written.lstrip())]
    if "\t" in indentation:
        message += "; indent with spaces, not tabs"
    elif written.startswith("```"):
        message += "; remove the Markdown fence"
    elif spaced := [number for number, above in enumerate(lines[:line], 1) if _ODD_SPACE.search(above)]:
        message += f"; a no-break space stands on line {spaced[-1]}, so retype its spaces"
    elif "mapping values" in message:
        message += "; check the indentation, and quote a value that holds ': ' or put it under '|'"
    elif "expected key" in message or "'-' indicator" in message:
        message += "; check the indentation, and put a value that starts with a quote or bracket under '|'"
    return line, message
