"""Writing what tasks print, without a blocked terminal or pipe holding up the master."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections import deque
from collections.abc import Sequence

from sos_exec.engine.blobs import Blob

_PATIENCE = 0.05  # the master waits this long for a line, so that it comes before its call's result
_BACKLOG = 32 << 20  # past this the master does wait, and so the tasks: memory stays bounded


class Printer:
    def __init__(self) -> None:
        self._lines: deque[tuple[int, bytes]] = deque()
        self._size = 0
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def write(self, blobs: Sequence[Blob], stream: int, data: bytes) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="sos-exec output", daemon=True)
            self._thread.start()
        with self._changed:
            behind = bool(self._lines)
            self._lines.append((stream, data))
            self._size += len(data)
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._lines, 0 if behind else _PATIENCE)
            self._changed.wait_for(lambda: self._size < _BACKLOG)

    def close(self) -> None:
        if self._thread:
            self.write((), 0, b"")
            self._thread.join()

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines)
                stream, data = self._lines[0]
            file = sys.stdout if stream == 1 else sys.stderr
            with contextlib.suppress(Exception):  # closed, say: the caller finds out when it next prints
                file.write(data.decode(errors="replace"))
                file.flush()
            with self._changed:
                self._lines.popleft()
                self._size -= len(data)
                self._changed.notify_all()
            if not stream:
                return
