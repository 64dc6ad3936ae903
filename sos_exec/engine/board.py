"""Memory that a worker shares with its agent, so that the agent never needs a busy worker's help.

Every task sent to a worker has a ticket, counted from 1. The board holds:
- the cursor, the ticket last begun. It tells the agent whom to charge for a crash or a timeout.
- a limit for each batch, from which on tickets are void. Lowering it takes work back.
- the tray of results not yet sent, which the agent collects if the worker is held up or dies.
- the nursery, a stack of the calls that tasks submit. The worker pops the newest; the agent takes the oldest.

For each task the worker stores the cursor and then loads the limit, with no lock. The agent does the reverse
under the lock, and a worker past the limit takes the lock and looks again (Cilk's THE protocol).
"""

from __future__ import annotations

import fcntl
import itertools
import marshal
import mmap
import os
import struct
import time

from sos_exec.engine.blobs import memory_file

CURSOR, TRAY_FIRST, RESUMED, IN_CHILD, STOP, NURSERY_HEAD, NURSERY_TOP, OFFERED = range(8)
_FIRST_LIMIT = 8
_LIMITS = 504  # reused in turn; a worker has only a few batches at a time
NO_LIMIT = 1 << 62
TRAY_START = 1 << 16  # a multiple of any page size
TRAY_SIZE = 1 << 19
_NURSERY_START = TRAY_START + TRAY_SIZE
_CELL = struct.Struct("q")
# Heads a call in the nursery: the size of what follows, negative if it is void; that of its own arguments;
# and its function's place and size. A function follows the first of the calls that use it in a row.
_RECORD = struct.Struct("4q")
_STEAL_BYTES = 1 << 20


def as_list(count: int, marshalled_items: bytes) -> bytes:
    """Items marshalled one by one, under a header that lets one `marshal.loads` read them all."""
    return b"[" + count.to_bytes(4, "little") + marshalled_items


class Lock:
    """The kernel releases it if its holder dies."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __enter__(self) -> None:
        fcntl.lockf(self.fd, fcntl.LOCK_EX)

    def __exit__(self, *exception: object) -> None:
        fcntl.lockf(self.fd, fcntl.LOCK_UN)


class WorkerBoard:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._lock = Lock(fd)
        self.cells = memoryview(mmap.mmap(fd, TRAY_START)).cast("q")
        self.tray = mmap.mmap(fd, TRAY_SIZE, offset=TRAY_START)
        self._function: tuple[object, int, int] | None = None  # the one last pushed, its place and its size

    def is_void(self, cell: int, ticket: int) -> bool:
        with self._lock:
            return ticket >= self.cells[cell]

    def push(self, function: tuple[object, ...], calls: list[bytes]) -> tuple[list[int], bool]:
        """Returns the calls' places, and whether the agent has yet to hear that there are any to take."""
        records, places, cells = bytearray(), [], self.cells
        start, attached = cells[NURSERY_TOP], b""
        if self._function is None or self._function[0] is not function:
            attached = marshal.dumps(function)  # type: ignore[arg-type]
            self._function = function, start + _RECORD.size + len(calls[0]), len(attached)
        for call in calls:
            places.append(start + len(records))
            records += _RECORD.pack(len(call) + len(attached), len(call), *self._function[1:])
            records += call
            records += attached
            attached = b""
        written = 0
        while written < len(records):
            written += os.pwrite(self._fd, memoryview(records)[written:], _NURSERY_START + start + written)
        with self._lock:
            cells[NURSERY_TOP] = start + written
            news, cells[OFFERED] = not cells[OFFERED], 1
        return places, news

    def void(self, place: int) -> bool:
        """Mark a record so that the agent passes over it, unless it has been taken."""
        with self._lock:
            ours = place >= self.cells[NURSERY_HEAD]
            if ours:
                (size,) = _CELL.unpack(os.pread(self._fd, _CELL.size, _NURSERY_START + place))
                os.pwrite(self._fd, _CELL.pack(-size), _NURSERY_START + place)
        return ours

    def pop(self, place: int) -> bool:
        """Claim the newest record, unless the agent has taken it, and so all the others too."""
        cells, self._function = self.cells, None
        with self._lock:
            ours = place >= cells[NURSERY_HEAD]
            if ours:
                cells[NURSERY_TOP] = place
            else:
                cells[NURSERY_HEAD] = cells[NURSERY_TOP] = 0
        return ours


class AgentBoard:
    """Read and written by system call: the agent looks rarely, and a mapping would cost a descriptor."""

    def __init__(self) -> None:
        self.fd = memory_file("sos-exec-board")
        self._lock = Lock(self.fd)
        self._lowered: set[int] = set()
        self._cells = itertools.cycle(range(_FIRST_LIMIT, _FIRST_LIMIT + _LIMITS))
        os.ftruncate(self.fd, _NURSERY_START)
        os.pwrite(self.fd, _CELL.pack(NO_LIMIT) * _LIMITS, _FIRST_LIMIT * _CELL.size)

    def __getitem__(self, cell: int) -> int:
        return int(_CELL.unpack(os.pread(self.fd, _CELL.size, cell * _CELL.size))[0])

    def __setitem__(self, cell: int, value: int) -> None:
        os.pwrite(self.fd, _CELL.pack(value), cell * _CELL.size)

    def next_cell(self) -> int:
        """Where a new batch has its limit."""
        cell = next(self._cells)
        if cell in self._lowered:
            self._lowered.remove(cell)
            self[cell] = NO_LIMIT
        return cell

    def lower_limits(self, limits: dict[int, int], wanted: int) -> int:
        """Void the tickets from `wanted` on, or as near as the worker's progress allows. Returns where."""
        with self._lock:
            for cell, limit in limits.items():
                self[cell] = min(limit, wanted)
            time.sleep(1e-6)  # tens of microseconds in practice: the worker's last store lands in far less
            reached = max(wanted, self[CURSOR] + 1)
            for cell, limit in limits.items():
                self[cell] = min(limit, reached)
        self._lowered.update(limits)
        return reached

    def read_tray(self) -> bytes:
        return os.pread(self.fd, TRAY_SIZE, TRAY_START)

    def steal(self, *, everything: bool) -> tuple[list[tuple[bytes, list[bytes]]], bool]:
        """The older half of the nursery, as functions with their calls, and whether more remains."""
        taken: dict[int, tuple[bytes, list[bytes]]] = {}
        with self._lock:
            head, top = self[NURSERY_HEAD], self[NURSERY_TOP]
            goal = top if everything else head + min((top - head + 1) // 2, _STEAL_BYTES)
            with open(self.fd, "rb", closefd=False) as nursery:
                while head < goal:
                    nursery.seek(_NURSERY_START + head)
                    size, call_size, place, function_size = _RECORD.unpack(nursery.read(_RECORD.size))
                    if size > 0:
                        call = nursery.read(call_size)
                        if place not in taken:
                            nursery.seek(_NURSERY_START + place)
                            taken[place] = nursery.read(function_size), []
                        taken[place][1].append(call)
                    head += _RECORD.size + abs(size)
            self[NURSERY_HEAD], self[OFFERED] = head, head < top
        return list(taken.values()), head < top

    def close(self) -> None:
        os.close(self.fd)
