"""What a worker's tasks print, passed to the master by whole lines."""

from __future__ import annotations

import os
import select

from sos_exec.engine.loop import Loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sos_exec.engine.channel import Send

_PIPE_SIZE = 1 << 16
_LONGEST_LINE = 1 << 20  # a longer one goes in pieces, to bound memory


class Printed:
    def __init__(self, loop: Loop, to_master: Send, write_ends: list[int]) -> None:
        """Appends the worker's stdout and stderr to `write_ends`."""
        self.ever = False
        self.pipes: dict[int, tuple[int, bytearray]] = {}
        self._loop, self._to_master = loop, to_master
        self._poll = select.poll()
        for stream in (1, 2):
            ours, theirs = os.pipe()
            os.set_blocking(ours, False)
            write_ends.append(theirs)
            self.pipes[ours] = (stream, bytearray())
            self._poll.register(ours, select.POLLIN)
        self.listen(True)

    def listen(self, wanted: bool) -> None:
        for fd in self.pipes:
            self._loop.set_reader(fd, self.drain if wanted else None)

    def drain(self) -> None:
        for fd, _ in self._poll.poll(0):
            self._read(fd)

    def close(self) -> None:
        self.drain()
        for fd in list(self.pipes):
            self._end(fd)

    def _read(self, fd: int) -> None:
        try:
            data = os.read(fd, _PIPE_SIZE)
        except BlockingIOError:  # drained since the loop saw it
            return
        if not data:
            self._end(fd)
            return
        self.ever = True
        stream, line = self.pipes[fd]
        whole = len(data) if len(line) > _LONGEST_LINE else data.rfind(b"\n") + 1
        if whole:
            self._to_master(("printed", stream, bytes(line) + data[:whole]), ())
            line.clear()
        line += data[whole:]

    def _end(self, fd: int) -> None:
        stream, line = self.pipes.pop(fd)
        self._loop.set_reader(fd, None)
        self._poll.unregister(fd)
        os.close(fd)
        if line:
            self._to_master(("printed", stream, bytes(line)), ())
