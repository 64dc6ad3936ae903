"""Tasks that submit and wait for tasks.

Every task runs in a greenlet, and one that waits hands over to the switcher, which runs, in this order:
tasks that can go on; the newest call in the nursery, so that a tree is walked depth first; the next batch.
Children cost no message unless the master has a free slot and takes them. A task's result is held until its
descendants have ended.
"""

from __future__ import annotations

import heapq
import itertools
import marshal
import select
import sys
import time
from _thread import get_ident
from collections import deque

from greenlet import getcurrent, greenlet

from sos_exec.engine.board import CURSOR, IN_CHILD, RESUMED, WorkerBoard
from sos_exec.engine.channel import Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from sos_exec.engine.calls.child_future import ChildFuture
    from sos_exec.engine.calls.tray import Tray

_SPARE_GREENLETS = 64


class Family:
    """The task of a batch that is running, and its descendants that have not ended."""

    __slots__ = ("asleep", "last_one", "name", "pending", "solitary", "ticket", "tray", "used")

    def __init__(self, tray: Tray, solitary: bool, name: tuple[str, int]) -> None:
        self.tray = tray
        self.name = name  # its label, and what to add to a ticket to number it
        self.solitary = solitary  # its children all run elsewhere
        self.used: list[bool] = []  # not empty once the task has nested; the cheapest flag for a hot loop
        self.ticket = 0
        self.pending: dict[int, ChildFuture] = {}
        self.asleep = False  # as far as the agent knows
        self.last_one: Waiter | None = None


class Waiter:
    """A suspended task."""

    __slots__ = ("family", "greenlet", "is_child", "woken")

    def __init__(self, family: Family, is_child: bool) -> None:
        self.greenlet = getcurrent()
        self.family = family
        self.is_child = is_child
        self.woken = False


class Switcher:
    def __init__(self, channel: Channel, board: WorkerBoard, receive: Callable[[], None]) -> None:
        self.batches: deque[Callable[[], None]] = deque()
        self.family: Family | None = None  # of the task that is running
        self.in_child = False
        self.context: Any = None  # the initializer's context variables, such as decimal's
        self.on_switch: Callable[[], None] = lambda: None  # to another family
        self._entered: Family | None = None
        self._channel, self._board, self._receive = channel, board, receive
        self._greenlet = getcurrent()
        self._thread = get_ident()
        self._poll = select.poll()
        self._poll.register(channel.fd, select.POLLIN)
        self._spare: list[greenlet] = []
        self._runnable: list[Waiter] = []
        self._polling: deque[Waiter] = deque()  # they let one other thing happen first
        self._timers: list[tuple[float, int, Waiter]] = []
        self._awake: dict[int, Family] = {}
        self._nursery: dict[int, tuple[int, ChildFuture]] = {}  # the newest last
        self._children: dict[int, ChildFuture] = {}
        self._numbers = itertools.count(1)

    def run(self) -> None:
        while True:
            self.family = None
            if self._children or self._timers:
                self.listen(0)
            if self._runnable:
                self._resume(self._runnable.pop())
                continue
            if child := self._next_child():
                self._enter(child.family, True)
                self._start(child.run)
            elif self.batches:
                self._park_all()
                self._start(self.batches.popleft())
            else:  # by poll, since a blocked read is also woken whenever the agent reads
                self._park_all()
                self.listen(0.001 if self._polling else None)
            while self._polling:
                self.wake(self._polling.popleft())

    def listen(self, seconds: float | None) -> None:
        """Take in the agent's messages, waiting at most so long for one."""
        timers = self._timers
        while timers and (timers[0][2].woken or timers[0][0] <= time.monotonic()):
            self.wake(heapq.heappop(timers)[2])
            seconds = 0
        if timers and seconds != 0:
            left = max(timers[0][0] - time.monotonic(), 0)
            seconds = min(left, seconds or 3600)
        if self._poll.poll(seconds and seconds * 1000):
            self._receive()

    def begin(self, family: Family) -> None:
        self.family = self._entered = family
        self.in_child = False
        self._board.cells[RESUMED] = self._board.cells[IN_CHILD] = 0

    def current_family(self) -> Family:
        family = self.family
        if family is None or get_ident() != self._thread:
            raise RuntimeError(
                "in a worker, only a task's own thread can use futures. If this is top-level code of the "
                "program, move it under `if __name__ == '__main__':`, since every worker imports the file."
            )
        if not family.used:
            family.used.append(True)
            family.ticket = self._board.cells[CURSOR]
            family.tray.flush(family.ticket)
            self._awake[family.tray.batch] = family
        return family

    def submit(self, children: Sequence[ChildFuture]) -> None:
        """They all call one function."""
        family, calls = self.current_family(), []
        for child in children:
            child.family, child.id = family, (number := next(self._numbers))
            self._children[number] = family.pending[number] = child
            calls.append(marshal.dumps((number, child.call[1])))
        places, news = self._board.push(children[0].call[0], calls)
        if not family.solitary:
            for place, child in zip(places, children, strict=True):
                self._nursery[child.id] = (place, child)
        if news:
            self._channel.send(("offer",))

    def withdraw(self, child: ChildFuture) -> bool:
        """Whether it was still in the nursery, and now will never run."""
        entry = self._nursery.get(child.id)
        return bool(entry and self._board.void(entry[0]) and self._nursery.pop(child.id))

    def ended(self, child: ChildFuture) -> None:
        family = child.family
        del self._children[child.id], family.pending[child.id]
        if family.last_one and not family.pending:
            self.wake(family.last_one)

    def child(self, number: int) -> ChildFuture:
        return self._children[number]

    def waiter(self) -> Waiter:
        return Waiter(self.current_family(), self.in_child)

    def suspend(self, waiter: Waiter, timeout: float | None) -> None:
        """Until `wake` or the timeout. With a timeout of 0, other work gets one turn."""
        if timeout == 0:
            self._polling.append(waiter)
        elif timeout is not None:
            heapq.heappush(self._timers, (time.monotonic() + timeout, next(self._numbers), waiter))
        # asyncio keeps its running loop by thread, and other tasks must not find this one's.
        asyncio = sys.modules.get("asyncio.events")
        loop = asyncio and asyncio._get_running_loop()
        if asyncio and loop:
            asyncio._set_running_loop(None)
        self._greenlet.switch()
        if asyncio and loop:
            asyncio._set_running_loop(loop)

    def wake(self, waiter: Waiter) -> None:
        if not waiter.woken:
            waiter.woken = True
            self._runnable.append(waiter)

    def finish(self, family: Family, *, failed: bool) -> None:
        """Wait for the descendants of a task that has returned or raised."""
        if failed:
            for child in reversed(list(family.pending.values())):
                child.cancel()
            if family.pending:
                self._channel.send(("disown", list(family.pending)))
        if family.pending:
            family.last_one = self.waiter()
            self.suspend(family.last_one, None)
        family.last_one = None
        family.used.clear()
        del self._awake[family.tray.batch]

    def _next_child(self) -> ChildFuture | None:
        if self._nursery:
            place, child = self._nursery.popitem()[1]
            if self._board.pop(place):
                return child
            self._nursery.clear()
        return None

    def _enter(self, family: Family, is_child: bool) -> None:
        self.family, self.in_child = family, is_child
        self._board.cells[RESUMED], self._board.cells[IN_CHILD] = family.ticket, is_child
        if family is not self._entered:
            self._entered = family
            self.on_switch()
        if family.asleep:
            family.asleep = False
            self._awake[family.tray.batch] = family
            self._channel.send(("resumed", family.tray.batch))

    def _resume(self, waiter: Waiter) -> None:
        self._enter(waiter.family, waiter.is_child)
        waiter.greenlet.switch()

    def _park_all(self) -> None:
        """Their slots are now free for other work."""
        while self._awake:
            batch, family = self._awake.popitem()
            family.asleep = family.tray.parked = True
            self._board.cells[RESUMED], self._board.cells[IN_CHILD] = -1, 0
            self._channel.send(("parked", batch))

    def _start(self, job: Callable[[], None]) -> None:
        if self._spare:
            self._spare.pop().switch([job])
        else:
            runner = greenlet(self._run_jobs)
            runner.gr_context = self.context and self.context.copy()
            runner.switch([job])

    def _run_jobs(self, jobs: list[Callable[[], None]]) -> None:
        """A job comes in a list, so that no frame keeps it, and its arguments, once it has run."""
        while True:
            jobs.pop()()
            if len(self._spare) >= _SPARE_GREENLETS:
                return
            self._spare.append(getcurrent())
            jobs = self._greenlet.switch()
