"""Results on their way out of a worker. They gather on the board, where the agent can reach them too."""

from __future__ import annotations

import marshal
import sys
import time

from sos_exec.engine.board import TRAY_FIRST, TRAY_SIZE, WorkerBoard, as_list
from sos_exec.engine.channel import Channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from sos_exec.engine.blobs import Blob


class Tray:
    """One batch's use of the board's tray, which it must leave empty whenever another may run."""

    __slots__ = ("_board", "_channel", "_first", "_since", "batch", "parked")

    def __init__(self, channel: Channel, board: WorkerBoard, batch: int, base: int) -> None:
        self._channel, self._board = channel, board
        self.batch = batch
        self.parked = False  # its task has waited for others, and the rest has been given back
        self._restart(base)

    def add(self, ticket: int, packed: Any, blobs: Sequence[Blob]) -> None:
        data = marshal.dumps(packed, 2)  # later versions number objects, so they could not be joined
        if blobs or self._board.tray.tell() + len(data) > TRAY_SIZE:
            self.flush(ticket + 1, data, blobs)
        else:
            self._board.tray.write(data)

    def fail(self, ticket: int, account: Any) -> None:
        seconds = (time.monotonic() - self._since) / (ticket + 1 - self._first)
        self.flush(ticket)
        flush_printing()
        self._channel.send(("failed", self.batch, False, seconds, account))
        self._restart(ticket + 1)

    def flush(self, end: int, last: bytes = b"", blobs: Sequence[Blob] = ()) -> None:
        """Send the results of the tickets below `end`."""
        count = end - self._first
        if count > 0:
            tray = self._board.tray
            results = as_list(count, tray[: tray.tell()] + last)
            flush_printing()
            seconds = time.monotonic() - self._since
            self._channel.send(("done", self.batch, self._first, count, seconds, results), blobs)
            self._restart(end)

    def _restart(self, first: int) -> None:
        self._first, self._since = first, time.monotonic()
        if not self.parked:  # the agent relies on this cell only ever rising
            self._board.cells[TRAY_FIRST] = first
        self._board.tray.seek(0)


def flush_printing() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        return
    except (AttributeError, ValueError):  # a task has closed it, and later ones need it
        sys.stdout = open(1, "w", buffering=1, closefd=False)  # noqa: SIM115
