"""Pickling with cloudpickle. Imported only once a value needs it.

A class that cannot be imported travels apart from its instances, as a definition under a token. So it is
pickled once rather than with every instance, and results come back as the caller's own class, untouched.
"""

from __future__ import annotations

import functools
import marshal
import os
import pickle
import sys
import threading
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from sos_exec.engine.blobs import Blob, BlobWriter
from sos_exec.engine.calls import packing
from sos_exec.engine.calls.naming import is_importable, travels_by_name
from sos_exec.engine.calls.shared_value import SharedValue

Layout = tuple[tuple[int, int], ...]
_ALIGNMENT = 64  # what vector instructions like
_GENERATORS = {"Random": "random", "RandomState": "numpy.random"}
_LRU_CACHE = type(functools.cache(abs))
_per_thread = threading.local()


class _Pieces(list[Any]):
    """A file that keeps what is written to it, so that large bytes are not copied."""

    def write(self, piece: Any) -> None:
        self.append(piece if type(piece) is bytes else pickle.PickleBuffer(piece).raw())


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """After `pickle`, `classes` and `shared` say what the value refers to."""

    def __init__(self) -> None:
        self._pieces = _Pieces()
        self._buffers: list[memoryview] = []
        super().__init__(self._pieces, protocol=5, buffer_callback=self._keep_in_band)
        self.classes: dict[str, type] = {}
        self.shared: list[SharedValue] = []
        self._name_class: Callable[[Pickler, type], str | None] = by_value
        self._smallest_buffer = 0

    def pickle(
        self, value: Any, name_class: Callable[[Pickler, type], str | None], large: int
    ) -> tuple[list[Any], list[memoryview]]:
        """The pickle, in pieces, and the buffers of at least `large` bytes, which it leaves out."""
        self._name_class, self._smallest_buffer = name_class, large
        self.classes, self.shared = {}, []
        try:
            self.dump(value)
            return self._pieces[:], self._buffers[:]
        finally:
            self._pieces.clear()
            self._buffers.clear()
            # clear_memo would keep, and go on wiping, the table of the largest value so far.
            self.memo: Any = {}
            self.globals_ref.clear()

    def _keep_in_band(self, buffer: Any) -> bool:
        raw = buffer.raw()
        if raw.nbytes < self._smallest_buffer:
            return True
        self._buffers.append(raw)
        return False

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is FunctionType or isinstance(obj, type):
            if travels_by_name(obj):
                return NotImplemented
            if kind is not FunctionType and (token := self._name_class(self, obj)):
                return packing.known_class, (token,)
            reduced = super().reducer_override(obj)
            if kind is FunctionType and reduced is not NotImplemented:
                make, arguments, state, _, _, set_state = reduced
                return make, arguments, (set_state, state), None, None, packing.restore_function
            return reduced
        if kind is CodeType:  # cloudpickle would drop the file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(obj),)
        if kind is _LRU_CACHE and not is_importable(obj):
            arguments = (obj.cache_parameters(), obj.__name__)
            return packing.cached_function, arguments, {"__wrapped__": obj.__wrapped__}
        if kind is SharedValue:
            self.shared.append(obj)
            return packing.shared_value, (obj.stored.id, obj.layout, obj.definitions)
        # `from random import random` binds a hidden generator, whose state every call would start from.
        module = _GENERATORS.get(kind.__name__)
        if module in sys.modules and obj is packing.global_generator(module):
            return packing.global_generator, (module,)
        return NotImplemented

    def travels_by_value(self, cls: type) -> bool:
        """cloudpickle also rebuilds some built-in types, such as NoneType, but those need no token."""
        return cls.__module__ != "builtins" and super().reducer_override(cls) is not NotImplemented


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
        pickler.classes[token] = cls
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
        sent = [(token, cls, tuple(vars(cls))) for token, cls in self._pickler.classes.items()]
        return packing.adopt_classes, (sent,)


def borrow_pickler() -> Pickler:
    """Making one costs more than most picklings. Give it back with `return_pickler`."""
    pickler: Pickler | None = _per_thread.__dict__.pop("pickler", None)
    return pickler or Pickler()


def return_pickler(pickler: Pickler) -> None:
    pickler.classes, pickler.shared = {}, []
    _per_thread.pickler = pickler


def pack_in_worker(value: Any, *, to_caller: bool, inline: bool) -> tuple[list[Any], list[Blob]]:
    pickler = borrow_pickler()
    naming = by_token_if_known if to_caller else by_value
    large = sys.maxsize if inline else packing.LARGE
    pieces, buffers = pickler.pickle(value, naming, large)
    return_pickler(pickler)
    if not buffers and sum(map(len, pieces)) < large:
        return [b"".join(pieces)], []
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
