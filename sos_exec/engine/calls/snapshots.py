"""The caller's functions and arguments, packed as they are at this moment."""

from __future__ import annotations

import itertools
import pickle
import sys
import types
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from sos_exec.engine.blobs import BlobWriter
from sos_exec.engine.calls import packing
from sos_exec.engine.calls.captures import MISSING, Captures, Check
from sos_exec.engine.calls.lazy_pickler import pickling
from sos_exec.engine.calls.naming import is_program, travels_by_name
from sos_exec.engine.calls.shared_value import SharedValue
from sos_exec.engine.source import Stored

if TYPE_CHECKING:
    from sos_exec.engine.calls.packing import Definition

_CACHE_SIZE = 1024
_LARGEST_CACHED = 1 << 20  # a function that outlives its calls stays out of shared memory up to this size
_COMPARED = 1 << 16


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
_stored: WeakValueDictionary[tuple[Any, ...], Stored] = WeakValueDictionary()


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
        pieces, buffers, definitions = self.pickle(value, large)
        data = pickling.joined(pieces, large)
        self.size += len(data) if data else 0
        if data and not buffers:
            return [data, (), definitions] if definitions else [data]
        stored = [_store(group) for group in (*([] if data else [pieces]), *([each] for each in buffers))]
        self.needs += stored
        return [data, tuple((each.id, 0, each.blob.size) for each in stored), definitions]

    def pickle(self, value: Any, large: int) -> tuple[list[Any], list[memoryview], tuple[Definition, ...]]:
        pieces, notes = pickling.pickled(value, pickling.by_token, large)
        if notes is None:
            return pieces, [], ()
        for handle in notes.shared:
            self.needs += handle.needs
        return pieces, notes.buffers, tuple(itertools.starmap(self._define, notes.classes.items()))

    def _define(self, token: str, cls: type) -> Definition:
        if token not in self._definitions:
            self._definitions[token] = _current(_classes, cls) or _take_class(token, cls)
        snapshot = self._definitions[token]
        self.needs += snapshot.needs
        definition: Definition = snapshot.wire
        return definition


def share(value: Any) -> SharedValue:
    packer = Packer()
    pieces, buffers, definitions = packer.pickle(value, 0)
    blob, layout = pickling.bundle(pieces, buffers)
    return SharedValue(Stored(blob), layout, definitions, packer.needs)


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
    if named and travels_by_name(function):
        name = function.__qualname__.partition(".")[0]
        module = vars(sys.modules[function.__module__])
        checks: list[Check] = [(module.get, name, module.get(name, MISSING))]
        packed: list[Any] = [pickle.dumps(function, 5)]
        return _remember(_functions, Snapshot(function, (packed, True), 0, (), checks), True)
    captures, packer = Captures(function), Packer()
    # In a program, as in SCOOP, what a function keeps in a worker persists there.
    packed = packer.pack(function, _LARGEST_CACHED if captures.frozen or is_program() else packing.LARGE)
    wire = (packed, captures.reusable or is_program())
    snapshot = Snapshot(function, wire, packer.size, packer.needs, captures.checks)
    return _remember(_functions, snapshot, captures.frozen)


def _take_class(token: str, cls: type) -> Snapshot:
    pickler = pickling.Pickler()
    pieces, notes = pickler.pickle(
        pickling.ClassDefinition(cls, pickler), pickling.in_definition, sys.maxsize
    )
    captures = Captures(cls)  # afterwards: pickling may note things in the class
    needs = [stored for handle in notes.shared for stored in handle.needs] if notes else []
    wire = (token, b"".join(pieces), captures.reusable or is_program())
    return _remember(_classes, Snapshot(cls, wire, 0, needs, captures.checks), captures.frozen)


def _store(pieces: Sequence[Any]) -> Stored:
    """Bytes that waiting calls already hold are not stored, or sent, again: many may take one large array."""
    size = sum(map(len, pieces))
    key = (size, *(bytes(piece[:: len(piece) // 64 + 1]) for piece in pieces[:8]))
    stored = _stored.get(key)
    if stored is None or not _holds(stored.blob.view(), pieces):
        writer = BlobWriter()
        for piece in pieces:
            writer.write(piece)
        stored = _stored[key] = Stored(writer.finish())
    return stored


def _holds(view: memoryview, pieces: Sequence[Any]) -> bool:
    at = 0
    for piece in pieces:
        for start in range(0, len(piece), _COMPARED):  # as bytes, since views compare one item at a time
            part = bytes(piece[start : start + _COMPARED])
            if view[at : at + len(part)].tobytes() != part:
                return False
            at += len(part)
    return True
