"""What passes between a relocated command and the terminal where it was typed."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from struct import Struct
from typing import IO

READY_MARK = b"sos-exec-relay\n"  # ends whatever the login shell has printed
CHUNK = 1 << 16
INPUT_CREDITS = 16  # chunks of input under way: a signal must never queue behind input that nobody reads

# STDIN, STDOUT and STDERR carry data, and none at their end. The rest carry a number or nothing.
# The relay answers RECEIPT in kind, with 1 if it has written all that came before, else 0.
STDIN, STDOUT, STDERR, SIGNAL, RESIZE, CLOSED, ALIVE, CREDIT, RECEIPT, GAVE_UP, EXIT = range(11)
_HEADER = Struct("<BI")


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(fd, view) :]
        except BlockingIOError:  # another program has made the terminal non-blocking
            import select

            select.select([], [fd], [])


class FrameWriter:
    """Suits any thread. A broken connection is left for its reader to notice."""

    def __init__(self, fd: int) -> None:
        self._fd, self._lock = fd, threading.Lock()

    def send(self, kind: int, data: bytes = b"") -> bool:
        with self._lock:
            try:
                write_all(self._fd, _HEADER.pack(kind, len(data)) + data)
            except OSError:
                return False
        return True


def read_frames(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        kind, size = _HEADER.unpack(header)
        if size > CHUNK or len(data := file.read(size)) < size:
            return
        yield kind, data


def in_background(function: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
