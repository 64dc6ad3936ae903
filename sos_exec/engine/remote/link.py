"""What the master's and the agent's ends of a link have in common."""

from __future__ import annotations

from sos_exec.engine.blobs import Blob
from sos_exec.engine.loop import Loop
from sos_exec.engine.remote.stream import Bytes, Stream, note_frame

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from sos_exec.engine.channel import Message
    from sos_exec.engine.remote.express import ExpressPipe


class Link:
    """A stream, carried by CURVE and perhaps an express pipe."""

    def __init__(self, loop: Loop, deliver: Callable[[Message, list[Blob]], None]) -> None:
        self._loop = loop
        self.stream = Stream(self._transmit, deliver, self._on_note)
        self._express: ExpressPipe | None = None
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
        """Bare acknowledgements stay with CURVE: they are signs of life, and must not wait behind data."""
        if payload and self._express and self._express.proven:
            self._express.send(header, payload)
        else:
            self._carry(header + payload)

    def _drop_express(self) -> None:
        if self._express:
            self._express.close()
            self._express = None

    def _recover(self) -> None:
        self._drop_express()
        self.stream.replay()

    def _on_express_broken(self) -> None:
        self.note("replay")
        self._recover()

    def _carry(self, frame: bytes) -> None:
        raise NotImplementedError

    def _on_note(self, note: Message) -> None:
        raise NotImplementedError
