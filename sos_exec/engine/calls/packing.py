"""Values in transit.

An immutable plain value travels as itself, and many of them marshal in one C call. Anything else is pickled
on its own, so that calls never share an object, and travels as a list, which no plain value is:
[pickle], or [pickle, parts, the class definitions it needs]. Each part is a range of a blob and holds one of
the pickle's buffers; a pickle that is itself large is None, and comes as the first part.
"""

from __future__ import annotations

import itertools
import marshal
from _operator import is_
from _pickle import loads  # `pickle` would import `re`, in every worker

from sos_exec.engine.calls.naming import is_function_by_value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import FunctionType
    from typing import Any

    from sos_exec.engine.blobs import Blob

    Part = tuple[int | None, int, int]  # a stored blob, or None for the one that came with the message
    Definition = tuple[str, bytes, bool]  # its name, its pickle, and whether one loading serves every call
    Attributes = dict[str, Any]
    # A class, its attributes as sent, and those of each of its methods, now and as sent.
    ClassState = tuple[type, Attributes, list[tuple[Attributes, Attributes]]]

NUMBERS = frozenset({int, float, bool, complex, type(None)})
ATOMS = NUMBERS | {str, bytes}
LARGE = 1 << 17  # from here on a value goes by shared memory
_LONG_TEXT = 1 << 14
_LONG_TUPLE = 64

# What this process has been sent.
stored: dict[int, Blob] = {}
classes: dict[str, type] = {}  # that travelled by value, by token
class_tokens: dict[int, str] = {}  # by id, which is safe because `classes` keeps them alive
initialized: dict[str, dict[str, Any]] = {}  # what the initializer has set, by module name or class token
handles_loaded: set[int] = set()  # the stored values behind them, since this was last cleared
_loaded: dict[str, tuple[bytes, list[ClassState]]] = {}  # by token: its pickle, and the classes in that
_immutable_values: dict[int, Any] = {}


def is_plain(value: Any) -> bool:
    for part in value if type(value) is tuple and len(value) <= _LONG_TUPLE else (value,):
        kind = type(part)
        if kind not in NUMBERS and (kind not in ATOMS or len(part) > _LONG_TEXT):
            return False
    return True


def are_numbers(values: list[Any]) -> bool:
    """Or all tuples of numbers. The loops stay in C."""
    kinds = set(map(type, values))
    if kinds == {tuple} and max(map(len, values)) <= _LONG_TUPLE:
        kinds = set(map(type, itertools.chain.from_iterable(values)))
    return kinds <= NUMBERS


def rough_size(values: Sequence[Any]) -> int:
    """From a sample: it only serves to keep messages to a moderate size."""
    sample = values[:: len(values) // 32 + 1]
    return (
        len(marshal.dumps([value for value in sample if type(value) is not list]))
        * len(values)
        // len(sample)
    )


def unpack(packed: Any, blobs: Sequence[Blob] = ()) -> Any:
    """A private copy. A result's blob comes with its message; an argument's has been stored."""
    if type(packed) is not list:
        return packed
    if len(packed) == 1:
        return loads(packed[0])
    data, parts, definitions = packed
    define(definitions)
    if not parts:
        return loads(data)
    views = {ref: (blobs[0] if ref is None else stored[ref]).private_view() for ref, _, _ in parts}
    if len(views) < len(parts) and None not in views:  # equal arrays are stored once, but must come apart
        return _assemble(data, [stored[ref].private_view() for ref, _, _ in parts])
    return _assemble(data, [views[ref][start:stop] for ref, start, stop in parts])


def define(definitions: Sequence[Definition]) -> None:
    """Put these classes in the state they were sent in, whatever earlier calls have set on them."""
    for name, data, frozen in definitions:
        known = _loaded.get(name)
        if frozen and known and known[0] == data:
            for cls, attributes, methods in known[1]:
                now = vars(cls)
                if len(now) != len(attributes) or not all(map(is_, now.values(), attributes.values())):
                    _set_attributes(cls, attributes)
                for own, sent in methods:
                    if own or sent:
                        own.clear()
                        own.update(sent)
        else:
            _loaded[name] = data, loads(data)[1]


def expire_definitions() -> None:
    _loaded.clear()


def _set_attributes(cls: type, attributes: dict[str, Any]) -> None:
    """Python's own notes, such as pickle's __slotnames__, stay, and are added to `attributes`."""
    now = vars(cls)
    for name in now.keys() - attributes.keys():
        if name[0] != "_" or name[-1] != "_":
            type.__delattr__(cls, name)
    for name, value in attributes.items():
        if now.get(name, now) is not value:
            type.__setattr__(cls, name, value)
    attributes.clear()
    attributes.update(now)


def name_class(token: str, cls: type) -> None:
    classes[token] = cls
    class_tokens[id(cls)] = token


def forget(value: int) -> None:
    del stored[value]
    handles_loaded.discard(value)
    _immutable_values.pop(value, None)


def _assemble(data: bytes | None, buffers: list[memoryview]) -> Any:
    return loads(buffers.pop(0) if data is None else data, buffers=buffers)


# Pickles name the functions below.


def shared_value(value: int, layout: Sequence[tuple[int, int]], definitions: Sequence[Definition]) -> Any:
    """Arrays are read-only views of the host's one copy. What surrounds them is built anew for each call."""
    handles_loaded.add(value)
    if value in _immutable_values:
        return _immutable_values[value]
    define(definitions)
    loaded = _assemble(None, [stored[value].view()[start:stop] for start, stop in layout])
    if type(loaded) in ATOMS:
        _immutable_values[value] = loaded
    return loaded


def known_class(token: str) -> type:
    return classes[token]


def adopt_classes(sent: list[tuple[str, type, tuple[str, ...]]]) -> list[ClassState]:
    """cloudpickle loads a class that it knows over the old one, which may have attributes not named here."""
    states = []
    for token, cls, names in sent:
        _loaded.pop(token, None)  # it has just been overwritten, perhaps as part of another class
        name_class(token, cls)
        attributes = {name: value for name, value in vars(cls).items() if name in names}
        attributes.update(initialized.get(token, ()))
        _set_attributes(cls, attributes)
        wrapped = (each.__func__ for each in attributes.values() if type(each) in (staticmethod, classmethod))
        methods = [each for each in (*attributes.values(), *wrapped) if is_function_by_value(each)]
        states.append((cls, attributes, [(vars(each), dict(vars(each))) for each in methods]))
    return states


def restore_function(function: FunctionType, state: tuple[Callable[[Any, Any], None], Any]) -> None:
    set_state, details = state
    set_state(function, details)
    function.__globals__.update(initialized.get(function.__module__, ()))


def cached_function(parameters: dict[str, Any], name: str) -> Any:
    """An `lru_cache`, made before its function is, since that may call it."""
    import functools

    cached: Any = functools.lru_cache(**parameters)(
        lambda *args, **kwargs: cached.__wrapped__(*args, **kwargs)
    )
    cached.__name__ = cached.__qualname__ = name
    cached.__module__ = "__main__"
    return cached


def global_generator(module: str) -> Any:
    import importlib

    return importlib.import_module(module).random.__self__


def throw(error: Exception) -> None:
    raise error
