"""The event loop of a master or an agent.

asyncio would take longer to import than a whole short run does, and costs several times as much per event.
"""

from __future__ import annotations

import heapq
import itertools
import os
import select
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections import deque
    from collections.abc import Callable

    Callback = Callable[[], object]
else:
    from _collections import deque

_READABLE = select.EPOLLIN | select.EPOLLHUP | select.EPOLLERR
_WRITABLE = select.EPOLLOUT | select.EPOLLHUP | select.EPOLLERR
_LONGEST_SLEEP = 3600.0  # epoll's timeout overflows at 24 days


class Timer:
    __slots__ = ("callback",)

    def __init__(self, callback: Callback) -> None:
        self.callback: Callback | None = callback

    def cancel(self) -> None:
        self.callback = None


class Loop:
    """An exception in a callback leaves through `run_until`. Only `call_threadsafe` suits other threads."""

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._readers: dict[int, Callback] = {}
        self._writers: dict[int, Callback] = {}
        self._timers: list[tuple[float, int, Timer]] = []
        self._order = itertools.count()
        self._deferred: deque[Callback] = deque()
        self._bell = os.eventfd(0)
        self._rung = False
        self._epoll.register(self._bell, select.EPOLLIN | select.EPOLLET)  # so it need never be read
        self._readers[self._bell] = self._answer_bell

    def set_reader(self, fd: int, callback: Callback | None) -> None:
        """Call back whenever `fd` is readable; None stops that, and must come before closing it."""
        self._watch(self._readers, fd, callback)

    def set_writer(self, fd: int, callback: Callback | None) -> None:
        self._watch(self._writers, fd, callback)

    def call_later(self, seconds: float, callback: Callback) -> Timer:
        timer = Timer(callback)
        heapq.heappush(self._timers, (time.monotonic() + seconds, next(self._order), timer))
        return timer

    def defer(self, callback: Callback) -> None:
        """Call back after the events at hand, before the loop sleeps: this batches without delaying."""
        self._deferred.append(callback)

    def call_threadsafe(self, callback: Callback) -> None:
        """Like `defer`, from any thread or a signal handler."""
        self._deferred.append(callback)
        if not self._rung:
            try:
                self._rung = True
                os.eventfd_write(self._bell, 1)
            except BaseException:  # Ctrl-C: were the bell marked as rung, the loop would never wake again
                self._rung = False
                raise

    def run_until(self, finished: Callable[[], object]) -> None:
        deferred, timers, readers, writers = self._deferred, self._timers, self._readers, self._writers
        self._rung = False  # an exception may have ended the last run before the bell was answered
        while True:
            while deferred:
                deferred.popleft()()
            if finished():
                return
            sleep = min(max(timers[0][0] - time.monotonic(), 0), _LONGEST_SLEEP) if timers else -1
            for fd, events in self._epoll.poll(0 if deferred else sleep, 256):
                if events & _READABLE and fd in readers:
                    readers[fd]()
                if events & _WRITABLE and fd in writers:
                    writers[fd]()
            now = time.monotonic()
            while timers and timers[0][0] <= now:
                if callback := heapq.heappop(timers)[2].callback:
                    callback()

    def close(self) -> None:
        self._rung = True  # a late call_threadsafe must not write to a reused descriptor
        self._epoll.close()
        os.close(self._bell)

    def _answer_bell(self) -> None:
        self._rung = False

    def _watch(self, table: dict[int, Callback], fd: int, callback: Callback | None) -> None:
        before = self._mask(fd)
        if callback is None:
            table.pop(fd, None)
        else:
            table[fd] = callback
        after = self._mask(fd)
        if after == before:
            return
        if not before:
            self._epoll.register(fd, after)
        elif after:
            self._epoll.modify(fd, after)
        else:
            self._epoll.unregister(fd)

    def _mask(self, fd: int) -> int:
        return select.EPOLLIN * (fd in self._readers) | select.EPOLLOUT * (fd in self._writers)
