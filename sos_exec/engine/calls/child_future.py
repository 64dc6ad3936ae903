"""The future of a call that a task has submitted."""

from __future__ import annotations

from _pickle import dumps
from collections import deque

from sos_exec.engine.calls.lazy_pickler import pickling
from sos_exec.engine.calls.naming import is_importable
from sos_exec.engine.calls.packing import is_plain, unpack

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, NoReturn

    from sos_exec.engine.blobs import Blob
    from sos_exec.engine.calls.nested import Family, Waiter
    from sos_exec.engine.calls.runner import CallRunner

_NAMED = (type(is_plain), type(abs), type)
_by_name: dict[Any, tuple[list[bytes], bool]] = {}


class Mailbox:
    """Ended futures, for a task that waits for any of several. Like `queue.SimpleQueue`."""

    def __init__(self, runner: CallRunner) -> None:
        self._switcher = runner.switcher
        self._futures: deque[Any] = deque()
        self._waiter: Waiter | None = None

    def put(self, future: Any) -> None:
        self._futures.append(future)
        if self._waiter:
            self._switcher.wake(self._waiter)

    def take(self, timeout: float | None) -> Any:
        """None after the timeout."""
        if not self._futures:
            self._waiter = self._switcher.waiter()
            self._switcher.suspend(self._waiter, timeout)
        return self._futures.popleft() if self._futures else None


class ChildFuture:
    family: Family
    id = 0
    ended = _started = _cancelled = False
    _watchers: Sequence[Any] = ()
    _result: Any = None
    _exception: BaseException | None = None

    def pack(
        self,
        runner: CallRunner,
        function: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        packed_function: Any = None,
    ) -> Any:
        """Returns the packed function, which the later calls of a map pass in."""
        self._runner = runner
        try:
            packed_function = packed_function or _pack_function(function)
            self.call = packed_function, args if not kwargs and is_plain(args) else _pack((args, kwargs))
        except Exception as error:
            self.ended, self._exception = True, error
        return packed_function

    def run(self) -> None:
        """Here, since no other slot has taken it. It is packed all the same, so that this does not show."""
        self._started = True
        try:
            value = self._runner.call(self.call)
            self._runner.leave_if_copy(0)
            self.settle(None, value if is_plain(value) else _pack(value))
        except BaseException as error:
            self.settle(("error", self._runner.host, self._runner.describe(error, to_caller=False)), None)

    def settle(self, failure: tuple[Any, ...] | None, packed: Any, blobs: Sequence[Blob] = ()) -> None:
        try:
            if failure:
                from sos_exec.engine.calls.errors import rebuild

                self._exception = rebuild(*failure)
            else:
                self._result = unpack(packed, blobs)
        except BaseException as error:
            self._exception = error
        self.ended = True
        del self.call
        self._runner.switcher.ended(self)
        watchers, self._watchers = self._watchers, ()
        for watcher in watchers:
            watcher.put(self)

    def watch(self, mailbox: Any) -> None:
        if self.ended:
            mailbox.put(self)
        else:
            self._watchers = [*self._watchers, mailbox]

    def unwatch(self, mailbox: Any) -> None:
        self._watchers = [watcher for watcher in self._watchers if watcher is not mailbox]

    def result(self, timeout: float | None = None) -> Any:
        if (error := self.exception(timeout)) is not None:
            raise error
        return self._result

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if not self.ended:
            self._wait(timeout)
        if self._cancelled or not self.ended:
            import concurrent.futures

            raise concurrent.futures.CancelledError if self._cancelled else concurrent.futures.TimeoutError
        return self._exception

    def done(self) -> bool:
        """Lets other work run for a turn, or a loop that polls this would wait for ever."""
        if not self.ended:
            self._wait(0)
        return self.ended

    def running(self) -> bool:
        return self._started and not self.ended

    def cancelled(self) -> bool:
        return self._cancelled

    def cancel(self) -> bool:
        if not self.ended and self._runner.switcher.withdraw(self):
            self._cancelled = True
            self.settle(None, None)
        return self._cancelled

    def _wait(self, timeout: float | None) -> None:
        mailbox = Mailbox(self._runner)
        self.watch(mailbox)
        if mailbox.take(timeout and max(timeout, 0)) is None:
            self.unwatch(mailbox)

    @property
    def _condition(self) -> NoReturn:
        raise RuntimeError(
            "inside a task, concurrent.futures.wait and as_completed would hold up the worker: "
            "use those of sos_exec.futures"
        )

    def __reduce__(self) -> NoReturn:
        raise TypeError("a future cannot be passed to another task: pass its result")


def _pack(value: Any) -> list[Any]:
    return pickling.pack_in_worker(value, to_caller=False, inline=True)[0]


def _pack_function(function: Any) -> tuple[list[Any], bool]:
    if type(function) in _NAMED:
        if function not in _by_name and is_importable(function):
            _by_name[function] = ([dumps(function, 5)], True)
        if function in _by_name:
            return _by_name[function]
    from sos_exec.engine.calls.captures import Captures

    captures = Captures(function)
    return _pack(function), captures.reusable and not captures.has_classes
