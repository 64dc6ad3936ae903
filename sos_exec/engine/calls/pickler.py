"""Pickling with cloudpickle. Imported only once a value needs it.

A class that cannot be imported travels apart from its instances, as a definition under a token. So it is
pickled once rather than with every instance, and results come back as the caller's own class, untouched.
"""

from __future__ import annotations

import copyreg
import enum
import functools
import marshal
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from sos_exec.engine.blobs import Blob, BlobWriter
from sos_exec.engine.calls import packing
from sos_exec.engine.calls.naming import is_importable, travels_by_name
from sos_exec.engine.calls.shared_value import SharedValue

Layout = tuple[tuple[int, int], ...]
NameClass = Callable[["Pickler", type], str | None]
_ALIGNMENT = 64  # what vector instructions like
_SMALL_ARRAY = 1 << 14
_GENERATORS = {"Random": "random", "RandomState": "numpy.random"}
_LRU_CACHE = type(functools.cache(abs))
_NUMPY_SCALARS = {"float64", "float32", "int64", "int32"}
# Other objects, unless they are classes, are left to pickle without more ado.
_SPECIAL_KINDS = {
    *(kind.__name__ for kind in (FunctionType, CodeType, _LRU_CACHE, functools.cached_property, SharedValue)),
    *(*_GENERATORS, *_NUMPY_SCALARS, "ndarray"),
}
_CLOUDPICKLE_REDUCERS = cloudpickle.Pickler.dispatch_table.maps[0]
_idle: list[Pickler] = []  # making one costs more than most picklings


class _Pieces(list[Any]):
    """A file that keeps what is written to it, so that large bytes are not copied."""

    write = list.append


class Notes:
    """What a value refers to outside its pickle."""

    __slots__ = ("buffers", "classes", "shared")

    def __init__(self) -> None:
        self.buffers: list[memoryview] = []
        self.classes: dict[str, type] = {}
        self.shared: list[SharedValue] = []


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    # cloudpickle's is a ChainMap of its own reducers and these, and each miss in it costs two exceptions.
    dispatch_table = copyreg.dispatch_table

    def __init__(self) -> None:
        self._pieces = _Pieces()
        super().__init__(self._pieces, protocol=5, buffer_callback=self._keep_in_band)
        self.notes: Notes | None = None
        self._name_class: NameClass = by_value
        self._smallest_buffer = 0
        self._by_name: object = None  # what a reduction has just named

    def pickle(self, value: Any, name_class: NameClass, large: int) -> tuple[list[Any], Notes | None]:
        """The pickle, in pieces. It leaves out the buffers of at least `large` bytes."""
        self._name_class, self._smallest_buffer = name_class, large
        try:
            self.dump(value)
            pieces, notes = self._pieces[:], self.notes
        finally:
            self._pieces.clear()
            # clear_memo would keep, and go on wiping, the table of the largest value so far.
            self.memo: Any = {}
            self.notes = None
            self.globals_ref.clear()
        if len(pieces) > 1:
            pieces = [piece if type(piece) is bytes else pickle.PickleBuffer(piece).raw() for piece in pieces]
        return pieces, notes

    def note(self) -> Notes:
        if self.notes is None:
            self.notes = Notes()
        return self.notes

    def _keep_in_band(self, buffer: Any) -> bool:
        raw = buffer.raw()
        if raw.nbytes < self._smallest_buffer:
            return True
        self.note().buffers.append(raw)
        return False

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is FunctionType or isinstance(obj, type):
            if obj is self._by_name or obj is packing.known_class or travels_by_name(obj):
                return NotImplemented
            if kind is not FunctionType and (token := self._name_class(self, obj)):
                return packing.known_class, (token,)
            reduced = super().reducer_override(obj)
            if kind is FunctionType and reduced is not NotImplemented:
                make, arguments, state, _, _, set_state = reduced
                return make, arguments, (set_state, state), None, None, packing.restore_function
            if reduced is not NotImplemented and _has_slots(obj):
                reduced[1][3]["__slots__"] = obj.__slots__  # or its instances could not come back
            return reduced
        if kind.__name__ not in _SPECIAL_KINDS:
            return _as_cloudpickle_would(obj)
        if kind.__module__ == "numpy":
            self._by_name = kind
            return _reduce_numbers(obj, self._smallest_buffer)
        if kind is CodeType:  # cloudpickle would drop the file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(obj),)
        if kind is _LRU_CACHE and not is_importable(obj):
            arguments = (obj.cache_parameters(), obj.__name__)
            return packing.cached_function, arguments, {"__wrapped__": obj.__wrapped__}
        if kind is functools.cached_property:  # before Python 3.12 it holds a lock
            return kind, (obj.func,), {"attrname": obj.attrname}
        if kind is SharedValue:
            self.note().shared.append(obj)
            return packing.shared_value, (obj.stored.id, obj.layout, obj.definitions)
        # `from random import random` binds a hidden generator, whose state every call would start from.
        module = _GENERATORS.get(kind.__name__)
        if module in sys.modules and obj is packing.global_generator(module):
            return packing.global_generator, (module,)
        return _as_cloudpickle_would(obj)

    def travels_by_value(self, cls: type) -> bool:
        """cloudpickle also rebuilds some built-in types, such as NoneType, but those need no token."""
        return cls.__module__ != "builtins" and super().reducer_override(cls) is not NotImplemented


def _as_cloudpickle_would(obj: Any) -> Any:
    reduce = _CLOUDPICKLE_REDUCERS.get(type(obj))
    return reduce(obj) if reduce else NotImplemented


def _has_slots(cls: type) -> bool:
    """cloudpickle makes a class without them. Named tuples and enums are made in ways of their own."""
    return "__slots__" in vars(cls) and not issubclass(cls, tuple | enum.Enum)


def _reduce_numbers(obj: Any, large: int) -> Any:
    """numpy's own reductions pickle a dtype, which costs several times as much as a small array's data."""
    kind = type(obj)
    if kind.__name__ in _NUMPY_SCALARS:
        return kind, (obj.item(),)
    dtype = obj.dtype
    if (
        obj.nbytes < min(large, _SMALL_ARRAY)
        and dtype.kind in "biufc"
        and not dtype.metadata
        and obj.flags.carray
    ):
        return kind, (obj.shape, dtype.str, bytearray(obj.tobytes()))
    return NotImplemented


def by_value(pickler: Pickler, cls: type) -> None:
    """Between workers, which may not know the same classes."""


def by_token_if_known(pickler: Pickler, cls: type) -> str | None:
    """From a worker to the caller, who has all the classes that it sent."""
    return packing.class_tokens.get(id(cls))


def by_token(pickler: Pickler, cls: type) -> str | None:
    """From the caller, who sends the definitions beside the value."""
    token = packing.class_tokens.get(id(cls))
    if token is None and pickler.travels_by_value(cls):
        token = os.urandom(8).hex()
        packing.name_class(token, cls)
    if token:
        pickler.note().classes[token] = cls
    return token


def in_definition(pickler: Pickler, cls: type) -> None:
    """Inside a class's own definition, where classes may refer to each other in circles."""
    by_token(pickler, cls)


class ClassDefinition:
    """Loading it defines the class, and gives every class met on the way its token."""

    def __init__(self, cls: type, pickler: Pickler) -> None:
        self._cls, self._pickler = cls, pickler

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ((self._cls, _Adoption(self._pickler)),)


class _Adoption:
    def __init__(self, pickler: Pickler) -> None:
        self._pickler = pickler

    def __reduce__(self) -> tuple[Any, ...]:
        sent = [(token, cls, tuple(vars(cls))) for token, cls in self._pickler.note().classes.items()]
        return packing.adopt_classes, (sent,)


def pickled(value: Any, name_class: NameClass, large: int) -> tuple[list[Any], Notes | None]:
    try:
        pickler = _idle.pop()
    except IndexError:
        pickler = Pickler()
    result = pickler.pickle(value, name_class, large)
    _idle.append(pickler)
    return result


def joined(pieces: list[Any], large: int) -> bytes | None:
    """None if it is large. One piece never is, since pickle cuts at 64 KiB."""
    return b"".join(pieces) if len(pieces) == 1 or sum(map(len, pieces)) < large else None


def pack_in_worker(value: Any, *, to_caller: bool, inline: bool) -> tuple[list[Any], Sequence[Blob]]:
    large = sys.maxsize if inline else packing.LARGE
    pieces, notes = pickled(value, by_token_if_known if to_caller else by_value, large)
    buffers = notes.buffers if notes else []
    if not buffers and (data := joined(pieces, large)):
        return [data], ()
    blob, layout = bundle(pieces, buffers)
    return [None, tuple((None, *extent) for extent in layout), ()], [blob]


def bundle(pieces: list[Any], buffers: list[memoryview]) -> tuple[Blob, Layout]:
    """One blob, and where in it the pickle and each buffer lie."""
    writer, layout = BlobWriter(), []
    for group in (pieces, *([buffer] for buffer in buffers)):
        writer.write(bytes(-writer.size % _ALIGNMENT))
        start = writer.size
        for piece in group:
            writer.write(piece)
        layout.append((start, writer.size))
    return writer.finish(), tuple(layout)
