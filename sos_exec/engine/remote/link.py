"""What the master's and the agent's ends of a link have in common."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from sos_exec.engine.blobs import Blob
from sos_exec.engine.loop import Loop
from sos_exec.engine.remote.stream import Bytes, Message, Stream, note_frame

if TYPE_CHECKING:
    from sos_exec.engine.remote.bulk import BulkPipe

BULKY = 64 << 10  # frames from this size on go by the bulk pipe, if there is one


class Link:
    """A stream, carried by CURVE and perhaps a bulk pipe."""

    def __init__(self, loop: Loop, deliver: Callable[[Message, list[Blob]], None]) -> None:
        self._loop = loop
        self.stream = Stream(self._transmit, deliver, self._on_note)
        self._bulk: BulkPipe | None = None
        self._flush_due = False

    def send(self, message: Message, blobs: Sequence[Blob] = ()) -> None:
        """Never blocks. Messages sent in one turn of the loop travel together."""
        self.stream.put(message, blobs)
        if not self._flush_due:
            self._flush_due = True
            self._loop.defer(self._flush)

    def note(self, *words: Any) -> None:
        self._carry(note_frame(*words))

    def _flush(self) -> None:
        self._flush_due = False
        self.stream.flush()

    def _transmit(self, header: bytes, payload: Bytes) -> None:
        if len(payload) < BULKY:
            self._carry(header + payload)
        else:
            self._transmit_bulky(header, payload)

    def _transmit_bulky(self, header: bytes, payload: Bytes) -> None:
        if self._bulk and self._bulk.proven:
            self._bulk.send(header, payload)
        else:
            self._carry(header + payload)

    def _drop_bulk(self) -> None:
        if self._bulk:
            self._bulk.close()
            self._bulk = None

    def _recover(self) -> None:
        self._drop_bulk()
        self.stream.replay()

    def _on_bulk_broken(self) -> None:
        self.note("replay")
        self._recover()

    def _carry(self, frame: bytes) -> None:
        raise NotImplementedError

    def _on_note(self, note: Message) -> None:
        raise NotImplementedError
