"""What a function or class that travels by value takes along, and whether any of that can change."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

from sos_exec.engine.calls.naming import is_importable
from sos_exec.engine.calls.packing import ATOMS

MISSING = object()
Check = tuple[Callable[[Any, Any], Any], Any, Any]  # read(key, MISSING) must still be this very object
_IMMUTABLE_TYPES = {*ATOMS, range, types.ModuleType, types.CodeType, types.EllipsisType}
_IMMUTABLE_BY_NAME = {
    *("decimal.Decimal", "fractions.Fraction", "re.Pattern", "pathlib.PosixPath", "pathlib._local.PosixPath"),
    *("datetime.date", "datetime.datetime", "datetime.timedelta", "logging.Logger", "logging.RootLogger"),
    *("numpy.ufunc", "numpy.float64", "numpy.float32", "numpy.int64", "numpy._ArrayFunctionDispatcher"),
    *("builtins.member_descriptor", "builtins.method_descriptor", "collections._tuplegetter"),
    "_collections._tuplegetter",
}


class Captures:
    """`frozen`: one pickle serves while the checks hold, and one loading of it serves every call."""

    def __init__(self, root: Any) -> None:
        self.checks: list[Check] = []
        self.frozen = True
        self._unseen = [root]
        seen: dict[int, Any] = {}
        while self._unseen and self.frozen:
            value = self._unseen.pop()
            if type(value) not in _IMMUTABLE_TYPES and id(value) not in seen:
                seen[id(value)] = value
                self.frozen = self._visit(value)

    def _visit(self, value: Any) -> bool:
        kind = type(value)
        if isinstance(value, tuple | frozenset) and not getattr(value, "__dict__", None):
            self._unseen += (*value, kind)
        elif kind is types.FunctionType or isinstance(value, type):
            if _travels_by_name(value):
                return True
            return self._visit_function(value) if kind is types.FunctionType else self._visit_class(value)
        elif kind is functools.partial:
            self._unseen += (value.func, value.args)
            return self._watch_all(value.keywords)
        elif kind is property:
            self._unseen += (value.fget, value.fset, value.fdel)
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
        names, assigns = _use_of_globals(function.__code__)
        for name in names:
            self._watch(function.__globals__.get, name)
        for attribute in ("__code__", "__defaults__"):
            self._watch(functools.partial(getattr, function), attribute)
        for cell in function.__closure__ or ():
            self._watch(_cell_contents, cell)
        self.checks.append((functools.partial(getattr, function), "__kwdefaults__", function.__kwdefaults__))
        return (
            not assigns and self._watch_all(vars(function)) and self._watch_all(function.__kwdefaults__ or {})
        )

    def _visit_class(self, cls: type) -> bool:
        self._unseen += cls.__bases__
        # Python's own bookkeeping, such as __annotations__ or an enum's _member_map_, is not user state.
        own = [name for name, value in vars(cls).items() if callable(value) or not name[0] == name[-1] == "_"]
        for name in own:
            if name != "_abc_impl":
                self._watch(vars(cls).get, name)
        return self._watch_length(vars(cls))

    def _watch(self, read: Callable[[Any, Any], Any], key: Any) -> None:
        value = read(key, MISSING)
        self.checks.append((read, key, value))
        if value is not MISSING:
            self._unseen.append(value)

    def _watch_all(self, mapping: dict[str, Any]) -> bool:
        for key in mapping:
            self._watch(mapping.get, key)
        return self._watch_length(mapping)

    def _watch_length(self, mapping: Any) -> bool:
        size = len(mapping)
        self.checks.append((lambda _, __: len(mapping) == size, None, True))
        return True


def _travels_by_name(value: Any) -> bool:
    return value.__module__ == "builtins" or (is_importable(value) and not is_registered_by_value(value))


def is_registered_by_value(value: Any) -> bool:
    """Whether the user has asked cloudpickle to send its module by value."""
    cloudpickle = sys.modules.get("cloudpickle")
    registered: set[str] = getattr(cloudpickle, "list_registry_pickle_by_value", set)()
    return any(f"{value.__module__}.".startswith(f"{name}.") for name in registered)


def _cell_contents(cell: types.CellType, empty: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return empty


@functools.lru_cache(maxsize=4096)
def _use_of_globals(code: types.CodeType) -> tuple[frozenset[str], bool]:
    """The globals it reads, and whether it assigns to any, or to a variable of its closure."""
    import dis

    names, assigns = set(), False
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.add(instruction.argval)
        elif instruction.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            assigns = True
        elif instruction.opname in ("STORE_DEREF", "DELETE_DEREF"):
            assigns |= instruction.argval in code.co_freevars
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner_names, inner_assigns = _use_of_globals(constant)
            names |= inner_names
            assigns |= inner_assigns
    return frozenset(names), assigns or "globals" in names
