"""A worker that runs Python calls."""

from __future__ import annotations

import marshal
import os
import sys
import time

from sos_exec.engine.blobs import Blob
from sos_exec.engine.board import CURSOR, IN_CHILD, RESUMED, TRAY_FIRST, WorkerBoard
from sos_exec.engine.calls import context, packing
from sos_exec.engine.calls.lazy_pickler import pickling
from sos_exec.engine.calls.nested import Family, Switcher
from sos_exec.engine.calls.packing import NUMBERS, is_plain, unpack
from sos_exec.engine.calls.preparation import follow_path, prepare, reload_module
from sos_exec.engine.calls.task_name import TaskName
from sos_exec.engine.calls.tray import Tray, flush_printing
from sos_exec.engine.calls.zombies import Reaper
from sos_exec.engine.channel import Channel
from sos_exec.engine.task_environment import TaskVariables, enter_host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from sos_exec.engine.task_environment import Grant

_CACHED_FUNCTIONS = 256
_SMALL_FUNCTION, _CACHED_BYTES = 16 << 10, 8 << 20  # as pickles; loaded, they take up to ten times that


def serve(channel: Channel, board: WorkerBoard) -> None:
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    context.runner = CallRunner(channel, board)
    context.runner.switcher.run()


class CallRunner:
    def __init__(self, channel: Channel, board: WorkerBoard) -> None:
        self.switcher = Switcher(channel, board, self._receive)
        self.host = ""
        self._channel, self._board = channel, board
        self._functions: dict[Any, tuple[Callable[..., Any], set[int]]] = {}  # with the values each holds
        self._constants: dict[str, Callable[[], Any]] = {}
        self._constant_values: dict[str, Any] = {}
        self._reaper = Reaper()
        os.register_at_fork(after_in_child=self._on_fork)
        self._verdicts: list[bool] = []
        self._grant: Grant | None = None
        self._stale: list[str] = []  # modules that the caller has reloaded
        self._setup: Any = None
        self._broken: BaseException | None = None  # from the setup: every call fails with it

    def call(self, call: tuple[Any, Any]) -> Any:
        function, arguments = call
        if type(arguments) is tuple:
            return self._load(function)(*arguments)
        loaded = self._load(function)
        args, kwargs = unpack(arguments)
        return loaded(*args, **kwargs)

    def describe(self, error: BaseException, *, to_caller: bool) -> Any:
        from sos_exec.engine.calls.errors import describe

        code = error.code if isinstance(error, SystemExit) else 1
        self.leave_if_copy(code if isinstance(code, int) else int(code is not None))
        return describe(error, self.host, to_caller=to_caller)

    def leave_if_copy(self, status: int) -> None:
        """A process that a task has forked ends with the task, rather than go on as a second worker."""
        if os.getpid() != self._pid:
            flush_printing()
            os._exit(status)

    def set_constant(self, name: str, value: Any) -> bool:
        packed, blobs = pickling.pack_in_worker(value, to_caller=False, inline=False)
        self._channel.send(("constant", name, packed), blobs)
        while not self._verdicts:
            self._receive()
        return self._verdicts.pop()

    def get_constant(self, name: str, timeout: float) -> Any:
        if name not in self._constant_values:
            deadline = time.monotonic() + timeout
            while name not in self._constants:
                left = deadline - time.monotonic()
                self.switcher.listen(max(left, 0))
                if left <= 0 and name not in self._constants:
                    return None
            self._constant_values[name] = self._constants[name]()
        return self._constant_values[name]

    def _receive(self) -> None:
        for message, descriptors in self._channel.read():
            getattr(self, "_on_" + message[0])([Blob(fd) for fd in descriptors], *message[1:])

    def _on_host(self, blobs: Sequence[Blob], name: str, directory: str, environment: Any) -> None:
        self.host, self._pid = name, os.getpid()
        enter_host(name, directory, environment)
        self._variables = TaskVariables()
        self._task_name = TaskName(self.switcher, self._board.cells)

    def _on_setup(self, blobs: Sequence[Blob], setup: Any, *values: int) -> None:
        self._setup = setup
        packing.stored.update(zip(values, blobs, strict=True))

    def _on_path(self, blobs: Sequence[Blob], path: Any) -> None:
        if self._setup:
            self._setup["path"] = path
        else:
            follow_path(*path)

    def _on_reload(self, blobs: Sequence[Blob], names: list[str]) -> None:
        self._functions.clear()
        self._stale += names

    def _on_run(self, blobs: Sequence[Blob], *batch: Any) -> None:
        self.switcher.batches.append(lambda: self._run_batch(*batch))

    def _on_store(self, blobs: Sequence[Blob], value: int) -> None:
        packing.stored[value] = blobs[0]

    def _on_forget(self, blobs: Sequence[Blob], value: int) -> None:
        packing.forget(value)
        self._functions = {key: entry for key, entry in self._functions.items() if value not in entry[1]}

    def _on_settle(
        self, blobs: Sequence[Blob], children: list[int], failure: Any, results: list[Any]
    ) -> None:
        for child, packed in zip(children, results, strict=True):
            self.switcher.child(child).settle(failure, packed, blobs)

    def _on_constant(self, blobs: Sequence[Blob], name: str, packed: Any) -> None:
        self._constants[name] = lambda: unpack(packed, blobs)

    def _on_verdict(self, blobs: Sequence[Blob], accepted: bool) -> None:
        self._verdicts.append(accepted)

    def _load(self, function: tuple[list[Any], bool]) -> Callable[..., Any]:
        packed, reusable = function
        if not reusable:
            fresh: Callable[..., Any] = unpack(packed)
            return fresh
        key = packed[0]
        if len(packed) > 1:
            key = (key, packed[1])
            packing.define(packed[2])
        entry = self._functions.pop(key, None)
        if entry is None:
            self._make_room(_pickle_size(key))
            packing.handles_loaded.clear()
            loaded = unpack(packed)
            parts = [value for value, _, _ in packed[1]] if len(packed) > 1 else []
            entry = loaded, packing.handles_loaded.union(parts)
        self._functions[key] = entry  # under this very key, which the next call need not compare byte by byte
        return entry[0]

    def _make_room(self, size: int) -> None:
        """The least recently used go first. One large function always stays, as its calls may be waiting."""
        functions = self._functions
        if len(functions) >= _CACHED_FUNCTIONS:
            del functions[next(iter(functions))]
        if size > _SMALL_FUNCTION:
            large = [key for key in functions if _pickle_size(key) > _SMALL_FUNCTION]
            while large[1:] and size + sum(map(_pickle_size, large)) > _CACHED_BYTES:
                del functions[large.pop(0)]

    def _on_fork(self) -> None:
        """In a task's forked copy: make its batch leave the fast path, so that `leave_if_copy` is asked."""
        if family := self.switcher.family:
            family.used.append(True)

    def _get_ready(self, grant: Grant) -> None:
        """Thread counts and GPUs come first: libraries read them as the setup imports them."""
        self._grant = grant
        os.environ.pop("SOS_EXEC_HOSTFILE", None)
        os.environ.update(self._variables.of(grant))
        if setup := self._setup:
            self._setup = None
            self._stale.clear()  # it has imported nothing yet
            try:
                self.switcher.context = prepare(setup, self.host)
            except BaseException as error:
                self._broken = error

    def _caller(self, mapped: tuple[Any, bool, bool] | None) -> Callable[[Any], Any]:
        """What to apply to each item. For a map of plain values it is the user's function itself."""
        if self._broken is not None:
            return _raiser(self._broken)
        if mapped is None:
            return self.call
        function, spread, plain = mapped
        packed, reusable = function
        if not reusable or (len(packed) > 1 and packed[2]):  # a call may change it, or its classes
            return lambda item: self._load(function)(*(unpack(item) if spread else (unpack(item),)))
        try:
            loaded = self._load(function)
        except BaseException as error:
            return _raiser(error)
        if spread:
            return lambda item: loaded(*(item if plain else unpack(item)))
        return loaded if plain else lambda item: loaded(unpack(item))

    def _run_batch(self, batch: int, base: int, cell: int, solitary: bool, work: tuple[Grant, Any]) -> None:
        grant, (label, start, tiny, to_caller, mapped, items) = work
        board = self._board
        if grant != self._grant:
            self._get_ready(grant)
        while self._stale:
            reload_module(self._stale.pop(0))
        if type(items) is tuple:
            items = range(*items)
        cells = board.cells
        cells[TRAY_FIRST], cells[RESUMED], cells[IN_CHILD] = base, 0, 0
        cells[CURSOR] = base  # already, as loading the function may crash or outlast the timeout
        if base >= cells[cell] and board.is_void(cell, base):
            return
        call, offset = self._caller(mapped), start - base
        name, pattern = self._task_name.buffer, self._task_name.pattern_for(label, tiny)
        tray = Tray(self._channel, board, batch, base)
        family = Family(tray, solitary, (label, offset))
        self.switcher.begin(family)
        nested, write, dumps = family.used, board.tray.write, marshal.dumps
        ticket = base
        for ticket, item in enumerate(items, base):
            cells[CURSOR] = ticket
            if ticket >= cells[cell] and board.is_void(cell, ticket):
                tray.flush(ticket)
                return
            if pattern:
                name.value = pattern % (ticket + offset)
            try:
                result = call(item)
                plain = type(result) in NUMBERS or is_plain(result)
                if plain and not nested:
                    try:
                        write(dumps(result, 2))
                        continue
                    except ValueError:  # the tray is full
                        pass
                if nested:
                    self.leave_if_copy(0)
                packed, blobs = (
                    (result, ())
                    if plain
                    else pickling.pack_in_worker(result, to_caller=to_caller, inline=False)
                )
            except BaseException as error:
                account = self.describe(error, to_caller=to_caller)
                if nested:
                    self.switcher.finish(family, failed=True)
                tray.fail(ticket, account)
            else:
                if nested:
                    self.switcher.finish(family, failed=False)
                tray.add(ticket, packed, blobs)
                del result, packed, blobs
            if tray.parked:
                break
            self.switcher.begin(family)
        tray.flush(ticket + 1)
        self._reaper.now_and_then()


def _pickle_size(key: Any) -> int:
    return len((key[0] if type(key) is tuple else key) or b"")


def _raiser(error: BaseException) -> Callable[[Any], Any]:
    frames = error.__traceback__

    def fail(item: Any) -> None:
        raise error.with_traceback(frames)

    return fail
