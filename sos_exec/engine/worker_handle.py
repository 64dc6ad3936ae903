"""The agent's side of one worker: what it has been sent, and what became of each task."""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import marshal
import os
import time

from sos_exec.engine import board
from sos_exec.engine.blobs import Blob
from sos_exec.engine.channel import LoopChannel, socket_pair
from sos_exec.engine.ignoring import ignoring
from sos_exec.engine.loop import Loop, Timer
from sos_exec.engine.printed import Printed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from sos_exec.engine.channel import Message, Send

_QUEUE_CHECK = 0.025
_TIMEOUT_CHECK = 0.05
_LONGEST_CHECK = 0.25  # the next batch may have a timeout, or be less patient than this one
_NAP = 0.01
_LITTLE_OUTPUT = 4096


class Sent:
    """A batch, in tickets: from `next` up to `limit` are still to end."""

    __slots__ = ("base", "cell", "count", "id", "limit", "memory", "next", "patience", "solitary", "timeout")

    def __init__(
        self, id: int, count: int, solitary: bool, timeout: float | None, memory: int, patience: float
    ) -> None:
        self.id = id
        self.count = count  # as it was sent
        self.base = self.next = self.limit = self.cell = 0
        self.solitary = solitary
        self.timeout = timeout
        self.memory = memory
        self.patience = patience  # with no word for this long, the rest of the worker's queue is given back


class WorkerHandle:
    def __init__(self, lane: int, calls: bool, loop: Loop, to_master: Send, to_keeper: Send) -> None:
        self.lane = lane
        self.calls = calls
        self.pid = 0
        self.stored: set[int] = set()
        self.queue: list[Sent] = []
        self._parked: list[Sent] = []
        self._by_id: dict[int, Sent] = {}
        self._loop, self._to_master, self._to_keeper = loop, to_master, to_keeper
        self._board = board.AgentBoard()
        self._tickets = 1
        self._timer: Timer | None = None
        self._moved_at = 0.0
        self._listening, self._napping = True, False
        self._cursor_seen = (0, 0.0)
        self._stopping: tuple[int, str] | None = None  # a ticket, and why
        self._handlers: dict[str, Callable[..., None]] = {
            "done": self._on_done,
            "failed": self._on_failed,
            "parked": self._on_parked,
            "resumed": self._on_resumed,
            "offer": self._on_offer,
        }
        ours, theirs = socket_pair()
        descriptors = [theirs, os.dup(self._board.fd)]
        self.printed = Printed(loop, to_master, descriptors) if calls else None
        # Its end shows in the keeper's report, which comes only when its processes are gone too.
        self.channel = LoopChannel(ours, loop, self._receive, lambda: None)
        to_keeper(("fork", lane, calls), [_Descriptor(fd) for fd in descriptors])

    @property
    def busy(self) -> bool:
        return bool(self._by_id)

    @property
    def running(self) -> Sent | None:
        """The batch whose limits apply to the whole worker."""
        return next(iter(self.queue or self._parked), None)

    def run(self, sent: Sent, work: tuple[Any, ...]) -> None:
        if self._stopping and self.calls:  # the master puts it back when it hears of the death
            return
        sent.cell = self._board.next_cell()
        self.channel.send(("run", sent.id, self._tickets, sent.cell, sent.solitary, work))
        sent.base = sent.next = self._tickets
        sent.limit = self._tickets = self._tickets + sent.count
        if not self.queue:
            self._moved_at = time.monotonic()
        self.queue.append(sent)
        self._by_id[sent.id] = sent
        if sent.count > 1 or len(self.queue) > 1 or sent.timeout:
            self._watch(_QUEUE_CHECK)

    def give_back(self, *, half: bool) -> None:
        """Return what has not started. The first task stays in any case: the master counts it as running."""
        returned = []
        if self.queue:
            first, end = self.queue[0].next, self.queue[-1].limit
            wanted = first + 1
            if half:
                begun = max(first, self._board[board.CURSOR])
                keep = sum(max(sent.limit - max(sent.next, begun + 1), 0) for sent in self.queue) // 2
                for sent in self.queue:
                    start = max(sent.next, begun + 1)
                    kept = min(keep, max(sent.limit - start, 0))
                    wanted, keep = start + kept if kept else wanted, keep - kept
            if wanted < end:
                limit = self._board.lower_limits({sent.cell: sent.limit for sent in self.queue}, wanted)
                returned = [self._trim(sent, limit) for sent in self.queue[::-1] if sent.limit > limit]
        self._to_master(("returned", self.lane, returned), ())

    def stop(self, batch: int, offset: int | None, cause: str) -> None:
        """Stop one task of a batch if it is running; with no offset, whichever is."""
        sent = self._by_id.get(batch)
        if sent is None or (self._stopping and self.calls):
            return
        if self.calls:
            self.give_back(half=False)  # so that the cursor stays where we find it
        cursor = self._board[board.CURSOR]
        ticket = cursor if sent.next <= cursor < sent.limit else sent.next
        if ticket >= sent.limit or (offset is not None and sent.base + offset != ticket):
            return
        self._stopping = (ticket, cause)
        if self.calls:
            self._to_keeper(("stop", self.lane), ())
        else:  # a worker that runs commands stops them itself, and keeps their output
            self._board[board.STOP] = ticket
            with ignoring(ProcessLookupError):
                if self.pid:
                    os.kill(self.pid, signal.SIGCHLD)

    def listen(self, wanted: bool) -> None:
        self._listening = wanted
        self.channel.listen(wanted)
        if self.printed:
            self.printed.listen(wanted)

    def steal(self, *, everything: bool = False) -> None:
        self._to_master(("stolen", self.lane, *self._board.steal(everything=everything)), ())

    def exited(self, status: int) -> None:
        while self.channel.read_some():
            pass
        self._collect()
        self.close()
        culprit, cause = self._blame()
        self._board.close()
        self._to_master(("died", self.lane, culprit and culprit.id, cause, status), ())

    def close(self) -> None:
        self.channel.close()
        if self._timer:
            self._timer.cancel()
        if self.printed:
            self.printed.close()

    def discard(self) -> None:
        self.close()
        self._board.close()

    def _blame(self) -> tuple[Sent | None, str]:
        cursor = self._board[board.CURSOR]
        ticket, cause = self._board[board.RESUMED] or cursor, "crash"
        if not self.calls:  # a command's own crash does not touch its worker
            cause = "lost"
        elif self._stopping:
            ticket, cause = self._stopping
        elif self._board[board.IN_CHILD]:
            cause = "child"
        elif not cursor:  # in the initializer, or importing the program
            ticket = 1
        for sent in self._by_id.values():
            if sent.next == ticket:
                return sent, cause
        return (self.queue[0] if self.queue and not self._stopping else None), "lost"

    def _receive(self, message: Message, blobs: Sequence[Blob]) -> None:
        if self.printed and self.printed.ever:
            self.printed.drain()  # what a task printed comes before its result
        handler = self._handlers.get(message[0])
        if handler:
            handler(blobs, *message[1:])
        elif message[0] in ("constant", "disown"):
            self._to_master((message[0], self.lane, *message[1:]), blobs)
        else:
            self._to_master(message, blobs)

    def _on_done(
        self, blobs: Sequence[Blob], batch: int, first: int, count: int, seconds: float | None, results: Any
    ) -> None:
        sent = self._by_id.get(batch)
        if self._outlived_its_stop(first, count):
            count, blobs = count - 1, ()
            results = board.as_list(count, results[len(board.as_list(0, b"")) :])
        if sent and (collected := sent.next - first) < count:
            self._advance(sent, count - collected)
            self._to_master(("done", batch, collected, seconds and seconds / count, results), blobs)
            if seconds and not self.calls:
                self._nap_if_flowing(seconds, *results[0][:2])

    def _nap_if_flowing(self, seconds: float, stdout: bytes, stderr: bytes) -> None:
        """Let brief commands' results gather in the socket: waking for each costs a tenth of their time."""
        brief = seconds < _NAP / 2 and len(stdout) + len(stderr) < _LITTLE_OUTPUT
        if brief and not self._napping and seconds * sum(s.limit - s.next for s in self.queue) > 2 * _NAP:
            self._napping = True
            self.channel.listen(False)
            self._loop.call_later(_NAP, self._wake)

    def _wake(self) -> None:
        self._napping = False
        self.channel.listen(self._listening)

    def _on_failed(
        self, blobs: Sequence[Blob], batch: int, stopped: bool, seconds: float, account: Any
    ) -> None:
        sent = self._by_id[batch]
        if self._outlived_its_stop(sent.next, 1):
            return
        cause = self._stopping[1] if stopped and self._stopping else "error"
        self._advance(sent, 1)
        self._to_master(("failed", batch, cause, seconds, account), ())

    def _outlived_its_stop(self, first: int, count: int) -> bool:
        """A call that caught the TERM and ended by itself was stopped all the same. Its worker can go now."""
        if self.calls and self._stopping and self._stopping[0] == first + count - 1:
            self.channel.close()
            return True
        return False

    def _on_parked(self, blobs: Sequence[Blob], batch: int) -> None:
        sent = self._by_id[batch]
        if sent.limit > sent.next + 1:
            self._to_master(("returned", self.lane, [self._trim(sent, sent.next + 1)]), ())
        self.queue.remove(sent)
        self._parked.append(sent)
        self._moved_at = time.monotonic()
        self._to_master(("parked", batch), ())

    def _on_resumed(self, blobs: Sequence[Blob], batch: int) -> None:
        sent = self._by_id[batch]
        self._parked.remove(sent)
        self.queue.insert(0, sent)
        self._moved_at = time.monotonic()
        self._watch(_QUEUE_CHECK)
        self._to_master(("resumed", batch), ())

    def _on_offer(self, blobs: Sequence[Blob]) -> None:
        if (running := self.running) and running.solitary:
            self.steal(everything=True)
        else:
            self._to_master(("offer", self.lane), ())

    def _advance(self, sent: Sent, count: int) -> None:
        sent.next += count
        self._moved_at = time.monotonic()
        self._drop_if_empty(sent)

    def _trim(self, sent: Sent, limit: int) -> tuple[int, int]:
        count = sent.limit - max(limit, sent.next)
        sent.limit -= count
        self._drop_if_empty(sent)
        return sent.id, count

    def _drop_if_empty(self, sent: Sent) -> None:
        if sent.next == sent.limit:
            self.queue.remove(sent)
            del self._by_id[sent.id]

    def _collect(self) -> None:
        """Pass on the results that are lying in the tray."""
        cursor, first = self._board[board.CURSOR], self._board[board.TRAY_FIRST]
        for sent in self.queue if self.calls else ():
            end = min(cursor, sent.limit)
            if sent.base <= first <= sent.next < end:
                time.sleep(1e-6)  # as in AgentBoard.lower_limits
                tray = self._board.read_tray()
                if self._board[board.TRAY_FIRST] == first:  # else the worker has just sent them itself
                    results = marshal.dumps(marshal.loads(board.as_list(end - first, tray)), 2)
                    self._on_done((), sent.id, first, end - first, None, results)
                return

    def _watch(self, seconds: float) -> None:
        if self._timer is None:
            self._timer = self._loop.call_later(seconds, self._check)

    def _check(self) -> None:
        self._timer = None
        sent, now = self.running, time.monotonic()
        if sent is None:
            return
        queued = sum(each.limit - each.next for each in self.queue)
        if queued > 1 and now - self._moved_at > sent.patience:
            self.give_back(half=False)
            self._collect()
        if timeout := sent.timeout:
            cursor = self._board[board.CURSOR]
            if cursor != self._cursor_seen[0]:
                self._cursor_seen = (cursor, now)
            elif sent.next <= cursor < sent.limit and now - self._cursor_seen[1] >= timeout:
                self.stop(sent.id, cursor - sent.base, "timeout")
            pause = _QUEUE_CHECK if queued > 1 or self._cursor_seen[0] < sent.next else _TIMEOUT_CHECK
            left = self._cursor_seen[1] + timeout - now
            self._watch(min(pause, left) if left > 0 else pause)
        elif queued > 1:
            self._watch(min(max(_QUEUE_CHECK, self._moved_at + sent.patience - now), _LONGEST_CHECK))


class _Descriptor(Blob):
    """A socket or pipe on its way to the keeper, carried as a blob is."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
