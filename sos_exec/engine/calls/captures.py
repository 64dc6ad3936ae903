"""What a function or class that travels by value takes along, and whether any of that can change."""

from __future__ import annotations

import functools
import itertools
import sys
import types
from collections.abc import Callable
from typing import Any

from sos_exec.engine.calls.naming import is_function_by_value, travels_by_name
from sos_exec.engine.calls.packing import ATOMS

MISSING = object()
Check = tuple[Callable[[Any, Any], Any], Any, Any]  # read(key, MISSING) must still be this very object
_IMMUTABLE_TYPES = {*ATOMS, range, types.ModuleType, types.CodeType, types.EllipsisType}
_IMMUTABLE_BY_NAME = {
    *("decimal.Decimal", "fractions.Fraction", "re.Pattern", "pathlib.PosixPath", "pathlib._local.PosixPath"),
    *("datetime.date", "datetime.datetime", "datetime.timedelta", "logging.Logger", "logging.RootLogger"),
    *("numpy.ufunc", "numpy.float64", "numpy.float32", "numpy.int64", "numpy._ArrayFunctionDispatcher"),
    *("builtins.member_descriptor", "builtins.method_descriptor", "collections._tuplegetter"),
    *("_collections._tuplegetter", "builtins.wrapper_descriptor", "builtins.getset_descriptor"),
    *("dataclasses._HAS_DEFAULT_FACTORY_CLASS", "dataclasses._MISSING_TYPE"),
}
_CONTAINERS = {list, dict, set, tuple}
_BOOKKEEPERS = ("dataclasses", "reprlib")  # their wrappers hold a set only to detect recursion


class Captures:
    """`reusable`: one loading serves every call. `frozen`: also, one pickle serves while the checks hold."""

    def __init__(self, root: Any) -> None:
        self.checks: list[Check] = []
        self.reusable = self.frozen = True
        self.has_classes = False  # a call may set their attributes
        self._unseen = [root]
        self._sets_attributes = self._holds_functions = False  # together: a call may leave state on one
        seen: dict[int, Any] = {}
        while self._unseen and self.reusable:
            value = self._unseen.pop()
            if type(value) not in _IMMUTABLE_TYPES and id(value) not in seen:
                seen[id(value)] = value
                self.reusable = self._visit(value)
        self.reusable &= not (self._sets_attributes and self._holds_functions)
        self.frozen &= self.reusable

    def _visit(self, value: Any) -> bool:
        kind = type(value)
        if isinstance(value, tuple | frozenset) and not getattr(value, "__dict__", None):
            self._unseen += (*value, kind)
            if types.FunctionType in map(type, value):
                self._holds_functions |= any(map(is_function_by_value, value))
        elif kind is types.FunctionType or isinstance(value, type):
            if value.__module__ == "builtins" or travels_by_name(value):
                return True
            return self._visit_function(value) if kind is types.FunctionType else self._visit_class(value)
        elif kind is functools.partial:
            self._unseen += (value.func, value.args)
            return self._watch_all(value.keywords)
        elif kind is property:
            self._unseen += (value.fget, value.fset, value.fdel)
        elif kind is functools.cached_property:
            self._unseen.append(value.func)
        elif kind is staticmethod or kind is classmethod:
            self._unseen.append(value.__func__)
        elif kind is types.MethodType:
            self._unseen += (value.__func__, value.__self__)
        elif kind is types.BuiltinFunctionType:
            self._unseen.append(value.__self__)
        elif "enum" in sys.modules and isinstance(value, sys.modules["enum"].Enum):
            self._unseen += (kind, value.value)
        else:
            return f"{kind.__module__}.{kind.__name__}" in _IMMUTABLE_BY_NAME
        return True

    def _visit_function(self, function: types.FunctionType) -> bool:
        if function.__globals__.get("__name__") in _BOOKKEEPERS:
            self._unseen.append(getattr(function, "__wrapped__", None))
            return True
        from sos_exec.engine.calls.bytecode import usage_of

        names, assigns, sets_attributes, passed_on, depths = usage_of(function.__code__)
        self._sets_attributes |= sets_attributes
        for name in names:
            self._watch(function.__globals__.get, name, depths.get(name, 0), name in passed_on)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            self._watch(_cell_contents, cell, depths.get(name, 0), name in passed_on)
        for attribute in ("__code__", "__defaults__"):
            self._watch(functools.partial(getattr, function), attribute)
        self.checks.append((functools.partial(getattr, function), "__kwdefaults__", function.__kwdefaults__))
        return (
            not assigns and self._watch_all(vars(function)) and self._watch_all(function.__kwdefaults__ or {})
        )

    def _visit_class(self, cls: type) -> bool:
        self.has_classes = True
        self._unseen += cls.__bases__
        # Python's own bookkeeping, such as __annotations__ or an enum's _member_map_, is not user state.
        own = [name for name, value in vars(cls).items() if callable(value) or not name[0] == name[-1] == "_"]
        # A named tuple's defaults are also those of its __new__, and are watched there.
        notes = ("_abc_impl", "_field_defaults") if issubclass(cls, tuple) else ("_abc_impl",)
        for name in own:
            if name not in notes:
                self._watch(vars(cls).get, name)
        return self._watch_length(vars(cls))

    def _watch(
        self, read: Callable[[Any, Any], Any], key: Any, depth: int = 0, passed_on: bool = False
    ) -> None:
        value = read(key, MISSING)
        self._holds_functions |= passed_on and is_function_by_value(value)
        self.checks.append((read, key, value))
        if type(value) is not tuple and _is_immutable_below(value, depth):
            self.frozen = False  # a table that the function only reads, but the caller may yet change
        elif value is not MISSING:
            self._unseen.append(value)

    def _watch_all(self, mapping: dict[str, Any]) -> bool:
        for key in mapping:
            self._watch(mapping.get, key, passed_on=True)
        return self._watch_length(mapping)

    def _watch_length(self, mapping: Any) -> bool:
        size = len(mapping)
        self.checks.append((lambda _, __: len(mapping) == size, None, True))
        return True


def _cell_contents(cell: types.CellType, empty: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return empty


def _is_immutable_below(value: Any, depth: int) -> bool:
    """Whether all that `depth` look-ups into lists, dicts and sets can reach is immutable."""
    level = [value]
    for _ in range(depth):
        if not set(map(type, level)) <= _CONTAINERS:
            break
        # Only a dict leads on to mutable values: a list's index may be a slice, which reaches no deeper.
        if _mutable_among([*itertools.chain.from_iterable(level)]):
            break
        values = (each.values() for each in level if type(each) is dict)
        level = _mutable_among([*itertools.chain.from_iterable(values)])
        if not level:
            return True
    return False


def _mutable_among(values: list[Any]) -> list[Any]:
    if set(map(type, values)) <= ATOMS:
        return []
    return [each for each in values if not set(map(type, each if type(each) is tuple else [each])) <= ATOMS]
