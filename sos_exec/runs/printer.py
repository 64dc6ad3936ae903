"""The one thread that writes to stdout and stderr, so that a slow reader never holds up the master."""

from __future__ import annotations

import contextlib
import os
import select
import threading
from collections import deque
from collections.abc import Callable

from sos_exec.core.errors import SosExecError, StorageError
from sos_exec.engine.remote.relocate import output_has_arrived
from sos_exec.runs.output import PieceReader
from sos_exec.runs.records import STDERR, STDOUT, Piece
from sos_exec.runs.work import Display

_GATHER = 0.005  # waking a thread costs more than a short command's whole record
_WRITE_SIZE = 1 << 16


class Printer:
    """Output waits on disk: only its place is queued here."""

    def __init__(
        self, directory: str, display: Display, draw: Callable[[], object], on_error: Callable[[str], object]
    ) -> None:
        """`on_error` gets "pipe" if nobody reads any more, else "error", with the cause in `error`."""
        self.error: SosExecError | None = None
        self._directory = directory
        self._reader = PieceReader(directory)
        self._display = display
        self._draw = draw
        self._on_error = on_error
        self._queue: deque[tuple[int, Piece | bytes]] = deque()
        self._work = threading.Event()
        self._closing = threading.Event()
        self._broken: set[int] = set()
        self._terminals = {fd for fd in (STDOUT, STDERR) if os.isatty(fd)}
        self._mid_line = False
        self._thread = threading.Thread(target=self._serve, name="sos-exec-printer", daemon=True)
        self._thread.start()

    @property
    def backlog(self) -> int:
        return len(self._queue)

    def show(self, fd: int, what: Piece | bytes) -> None:
        """Output that is kept in the directory, or a message of our own."""
        self._queue.append((fd, what))
        if not self._work.is_set():
            self._work.set()

    def close(self, hurried: Callable[[], bool]) -> bool:
        """Write what is left, for as long as its reader takes, or a second once hurried. True if all went."""
        self._closing.set()
        self._work.set()
        while self._thread.is_alive() and not hurried():
            self._thread.join(0.1)
        self._thread.join(1)
        if self._thread.is_alive():
            self._broken.update((STDOUT, STDERR))
        return not self._broken

    def _serve(self) -> None:
        try:
            while True:
                self._work.wait(self._display.interval)
                self._work.clear()
                closing = self._closing.is_set()
                if self._queue or closing:
                    with contextlib.suppress(OSError):
                        self._display.clear()
                    self._write_queued()
                if closing:
                    self._end_line()
                    if not output_has_arrived():
                        self._on_error("pipe")
                    return
                if not self._mid_line:
                    with contextlib.suppress(OSError):  # a terminal that has gone is no reason to stop
                        self._draw()
                self._closing.wait(_GATHER)
        except Exception as error:
            self._fail(STDOUT, SosExecError(f"cannot show the run's output: {error!r}"))

    def _write_queued(self) -> None:
        """What is queued now. Small outputs to one stream go in one write."""
        gathered, last = bytearray(), STDOUT
        for _ in range(len(self._queue)):
            fd, what = self._queue.popleft()
            if gathered and (fd != last or isinstance(what, bytes)):
                self._send(last, gathered)
                gathered = bytearray()
            last = fd
            if isinstance(what, bytes):
                self._end_line()
                self._send(fd, what)
                continue
            left = what.size or 0
            for block in self._reader.blocks(what):
                if fd in self._broken:
                    break
                left -= len(block)
                gathered += block
                if len(gathered) >= _WRITE_SIZE:
                    self._send(fd, gathered)
                    gathered = bytearray()
            if left > 0 and fd not in self._broken:
                path = os.path.join(self._directory, what.path)
                self._fail(fd, StorageError(f"{path} was removed or cut short before it could be printed"))
        if gathered:
            self._send(last, gathered)

    def _end_line(self) -> None:
        if self._mid_line:
            self._send(STDERR, b"\n")

    def _send(self, fd: int, data: bytes | bytearray) -> None:
        view = memoryview(data)
        while view and fd not in self._broken:
            try:
                view = view[os.write(fd, view) :]
            except BlockingIOError:  # whoever shares the descriptor may have made it non-blocking
                select.select([], [fd], [])
            except BrokenPipeError:
                self._broken.add(fd)
                self._on_error("pipe")
            except OSError as error:
                if fd == STDERR:
                    return
                self._fail(fd, StorageError(f"cannot write to standard output: {error.strerror}"))
        if fd == STDERR or (fd in self._terminals and STDERR in self._terminals):
            self._mid_line = not data.endswith(b"\n")

    def _fail(self, fd: int, error: SosExecError) -> None:
        self._broken.add(fd)
        self.error = error
        self._on_error("error")
