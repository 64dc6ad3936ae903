"""The caller's functions and arguments, packed as they are at this moment."""

from __future__ import annotations

import pickle
import sys
import types
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sos_exec.engine.blobs import Blob
from sos_exec.engine.calls import packing
from sos_exec.engine.calls.captures import MISSING, Captures, Check, is_registered_by_value
from sos_exec.engine.calls.naming import is_importable, is_program
from sos_exec.engine.calls.shared_value import SharedValue
from sos_exec.engine.source import Stored

if TYPE_CHECKING:
    from sos_exec.engine.calls.packing import Definition

_CACHE_SIZE = 1024


class Snapshot:
    """A function, or a class's definition."""

    __slots__ = ("checks", "needs", "size", "subject", "wire")

    def __init__(
        self, subject: Any, wire: Any, size: int, needs: Sequence[Stored], checks: list[Check]
    ) -> None:
        self.subject = subject  # keeps its id from being reused while it is cached
        self.wire = wire
        self.size = size
        self.needs = tuple(needs)
        self.checks = checks


_functions: dict[int, Snapshot] = {}
_classes: dict[int, Snapshot] = {}
_module_versions: dict[str, tuple[Any, int]] = {}


def snapshot_function(function: Any) -> Snapshot:
    return _current(_functions, function) or _take_function(function)


class Packer:
    """Packs the values of one `submit`, `map` or `put`, and gathers in `needs` the blobs they use."""

    __slots__ = ("_definitions", "needs", "size")

    def __init__(self) -> None:
        self.needs: list[Stored] = []
        self.size = 0  # of what travels in messages
        self._definitions: dict[str, Snapshot] = {}

    def pack(self, value: Any, large: int = packing.LARGE) -> list[Any]:
        from sos_exec.engine.calls import pickler as pickling

        pickler = pickling.borrow_pickler()
        data, layout = pickler.pickle(value, pickling.by_token, large)
        classes, shared = pickler.classes, pickler.shared
        pickling.return_pickler(pickler)
        for handle in shared:
            self.needs += handle.needs
        definitions = tuple([self._define(*each) for each in classes.items()]) if classes else ()
        if isinstance(data, Blob):
            self.needs.append(Stored(data))
            return [self.needs[-1].id, layout, definitions]
        self.size += len(data)
        return [data, (), definitions] if definitions else [data]

    def _define(self, token: str, cls: type) -> Definition:
        if token not in self._definitions:
            self._definitions[token] = _current(_classes, cls) or _take_class(token, cls)
        snapshot = self._definitions[token]
        self.needs += snapshot.needs
        definition: Definition = snapshot.wire
        return definition


def share(value: Any) -> SharedValue:
    packer = Packer()
    _, layout, definitions = packer.pack(value, large=0)
    return SharedValue(packer.needs[-1], layout, definitions, packer.needs[:-1])


def _current(cache: dict[int, Snapshot], subject: Any) -> Snapshot | None:
    snapshot = cache.get(id(subject))
    if snapshot:
        for read, key, value in snapshot.checks:
            if read(key, MISSING) is not value:
                return None
    return snapshot


def _remember(cache: dict[int, Snapshot], snapshot: Snapshot, frozen: bool) -> Snapshot:
    cache.pop(id(snapshot.subject), None)
    if frozen and not snapshot.needs:  # a cached snapshot must not keep shared memory alive
        if len(cache) >= _CACHE_SIZE:
            cache.clear()
        cache[id(snapshot.subject)] = snapshot
    return snapshot


def _take_function(function: Any) -> Snapshot:
    if not callable(function):
        raise TypeError(f"{type(function).__name__!r} object is not callable")
    named = type(function) in (types.FunctionType, types.BuiltinFunctionType, type)
    if named and is_importable(function) and not is_registered_by_value(function):
        module = vars(sys.modules[function.__module__])
        checks: list[Check] = [
            (module.get, key, module.get(key, MISSING)) for key in ("__spec__", function.__name__)
        ]
        packed = [pickle.dumps(function, 5), (), _reloads(function.__module__)]
        return _remember(_functions, Snapshot(function, (packed, True), 0, (), checks), True)
    captures, packer = Captures(function), Packer()
    # In a program, as in SCOOP, what a function keeps in a worker persists there.
    wire = (packer.pack(function), captures.frozen or is_program())
    snapshot = Snapshot(function, wire, packer.size, packer.needs, captures.checks)
    return _remember(_functions, snapshot, captures.frozen)


def _take_class(token: str, cls: type) -> Snapshot:
    from sos_exec.engine.calls import pickler as pickling

    pickler = pickling.Pickler()
    data, _ = pickler.pickle(pickling.ClassDefinition(cls, pickler), pickling.in_definition, sys.maxsize)
    captures = Captures(cls)  # afterwards: pickling may note things in the class
    needs = [stored for handle in pickler.shared for stored in handle.needs]
    wire = (token, data, captures.frozen or is_program())
    return _remember(_classes, Snapshot(cls, wire, 0, needs, captures.checks), captures.frozen)


class _Reload:
    def __init__(self, module: str, generation: int) -> None:
        self._arguments = (module, generation)

    def __reduce__(self) -> tuple[Any, ...]:
        return packing.reload_module, self._arguments


def _reloads(module: str) -> tuple[Definition, ...]:
    """If the caller has reloaded the module, as in a notebook, the workers must as well."""
    spec = vars(sys.modules[module]).get("__spec__")
    known, generation = _module_versions.get(module, (spec, 0))
    generation += known is not spec
    _module_versions[module] = (spec, generation)
    return ((module, pickle.dumps(_Reload(module, generation)), True),) if generation else ()
