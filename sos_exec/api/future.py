"""A standard future that costs a tenth as much to make and finish."""

from __future__ import annotations

import concurrent.futures
import functools
import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures._base import CANCELLED_AND_NOTIFIED, FINISHED, PENDING, RUNNING
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from sos_exec.api.submissions import Submissions

__all__ = ["CANCELLED_AND_NOTIFIED", "FINISHED", "LOCK", "PENDING", "READERS", "RUNNING", "Future", "Mailbox"]

T = TypeVar("T")

# One lock for all futures: making one is most of a standard future's cost, and a batch takes it once.
LOCK = threading.RLock()


class _Readers:
    """Stands in for each future's lock, which `concurrent.futures.wait` holds while it reads their states.

    Ctrl-C in there skips the releases, which would hang a true lock. So holds are not counted, and expire.
    """

    _LONGEST_HOLD = 5.0

    def __init__(self) -> None:
        self.holds: dict[int, float] = {}

    def acquire(self) -> None:
        with LOCK if threading.get_ident() not in self.holds else self:
            self.holds[threading.get_ident()] = time.monotonic()

    def release(self) -> None:
        self.holds.pop(threading.get_ident(), None)

    def wait_out(self) -> None:
        """With LOCK held, before any future ends."""
        self.release()
        while (
            self.holds and time.monotonic() < max(self.holds.copy().values(), default=0) + self._LONGEST_HOLD
        ):
            time.sleep(1e-4)
        self.holds.clear()

    def __enter__(self) -> None:
        """Reading one state needs no lock."""

    def __exit__(self, *exception: object) -> None:
        pass


READERS = _Readers()


class Mailbox(SimpleQueue):  # type: ignore[type-arg]
    """Ended futures, for a thread that waits for any of several."""

    def take(self, timeout: float | None) -> Any:
        """None after the timeout."""
        try:
            return self.get(timeout=timeout and min(max(timeout, 0), threading.TIMEOUT_MAX))
        except Empty:
            return None


class Future(concurrent.futures.Future[T]):
    """Its state starts as class attributes. `concurrent.futures.wait` reads the same private names."""

    _condition = READERS  # type: ignore[assignment]
    _state = PENDING
    _result: Any = None
    _exception = None
    _watchers: Sequence[Any] = ()
    _heard = False  # somebody must be told when it ends
    _source: Submissions
    _call: Any = None
    _needs: Sequence[Any] = ()
    _index = -1  # in its series, once it has been sent
    _killed = False

    __init__ = object.__init__

    @functools.cached_property
    def _waiters(self) -> list[Any]:  # type: ignore[override]
        self._heard = True
        return []

    @property
    def ended(self) -> bool:
        return self._state is FINISHED or self._state is CANCELLED_AND_NOTIFIED

    def result(self, timeout: float | None = None) -> T:
        if self._state is not FINISHED:
            self._wait(timeout)
        if self._exception is not None:
            raise self._exception
        result: T = self._result
        return result

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if self._state is not FINISHED:
            self._wait(timeout)
        return self._exception

    def cancel(self) -> bool:
        """Also succeeds for a call that was sent ahead to a worker, if that has not started it."""
        with LOCK:
            if self._state is PENDING and self._index < 0:
                self._end(CANCELLED_AND_NOTIFIED)
        if self._state is PENDING:
            self._source.withdraw(self, kill=False)
        return self._state is CANCELLED_AND_NOTIFIED

    def kill(self) -> bool:
        """Cancel the call, or stop it so that it raises TaskKilled. False if it had finished."""
        if not self.cancel() and self._state is not FINISHED:
            self._source.withdraw(self, kill=True)
        return self._killed or self._state is CANCELLED_AND_NOTIFIED

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        with LOCK:
            if not self.ended:
                self.watch(_Callback(fn))
                return
        try:
            fn(self)
        except Exception:
            _log_callback_error(self)

    def set_result(self, result: T) -> None:
        self.set_exception(None, result)

    def set_exception(self, exception: BaseException | None, result: Any = None) -> None:
        with LOCK:
            if self.ended:
                raise concurrent.futures.InvalidStateError(repr(self))
            self._result = result
            self._end(FINISHED, exception)

    def watch(self, mailbox: Any) -> None:
        with LOCK:
            if self.ended:
                mailbox.put(self)
            else:
                self._heard, self._watchers = True, [*self._watchers, mailbox]

    def unwatch(self, mailbox: Any) -> None:
        with LOCK:
            self._watchers = [watcher for watcher in self._watchers if watcher is not mailbox]

    def _wait(self, timeout: float | None) -> None:
        if READERS.holds:
            READERS.release()
        mailbox = Mailbox()
        self.watch(mailbox)
        if mailbox.take(timeout) is None:
            self.unwatch(mailbox)
            raise concurrent.futures.TimeoutError
        if self._state is not FINISHED:
            raise concurrent.futures.CancelledError

    def _end(self, state: str, error: BaseException | None = None) -> None:
        """With LOCK held. A future ends once."""
        if not self.ended:
            if READERS.holds:
                READERS.wait_out()
            self._exception, self._call, self._needs = error, None, ()
            self._state = state
            if self._heard:
                self._tell()

    def _tell(self) -> None:
        for waiter in tuple(self.__dict__.get("_waiters", ())):
            if self._state is not FINISHED:
                waiter.add_cancelled(self)
            elif self._exception is not None:
                waiter.add_exception(self)
            else:
                waiter.add_result(self)
        watchers, self._watchers = self._watchers, ()
        for watcher in watchers:
            watcher.put(self)


class _Callback:
    __slots__ = ("_function",)

    def __init__(self, function: Callable[[Any], object]) -> None:
        self._function = function

    def put(self, future: Future[Any]) -> None:
        future._source.pool.call_back(functools.partial(self.run, future))

    def run(self, future: Future[Any]) -> None:
        try:
            self._function(future)
        except BaseException:  # nothing may end the thread that runs all callbacks
            _log_callback_error(future)


def _log_callback_error(future: Future[Any]) -> None:
    logging.getLogger("concurrent.futures").exception("exception calling callback for %r", future)
