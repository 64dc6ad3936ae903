"""Messages in order and exactly once, over a carrier that may lose, repeat and reorder frames.

There is no socket or clock here. A frame is a header (kind, number, acknowledgement) and a payload.
A small message is a SINGLE or shares a BATCH. A large one is a HEAD with the sizes of its parts, then PIECEs.
The sender keeps each frame until it is acknowledged, and has at most WINDOW bytes in that state: these
credits bound the memory of both ends, and of ZeroMQ's queues between them. Whoever knows that frames
may have been lost calls `replay`. A NOTE is outside all this: it overtakes the queue, and may be lost.
"""

from __future__ import annotations

import marshal
from struct import Struct

from sos_exec.engine.blobs import Blob, BlobWriter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections import deque
    from collections.abc import Callable, Sequence
    from typing import Any

    from sos_exec.engine.channel import Message
else:
    from _collections import deque

Bytes = bytes | memoryview

HEADER = Struct("<BQQ")
NOTE, ACK, BATCH, HEAD, PIECE, SINGLE = range(6)
CUT = 256 << 10  # heartbeats wait behind a frame, also while a thousand hosts share the master's network
WINDOW = 8 << 20
_OVERHEAD = 256  # what a frame costs beyond its payload, so that the credits bound their number too
_MARSHAL_VERSION = 4  # every supported Python reads it


class ProtocolError(Exception):
    """The peer has the run's key, but what it sent makes no sense."""


def note_frame(*words: Any) -> bytes:
    return HEADER.pack(NOTE, 0, 0) + marshal.dumps(words, _MARSHAL_VERSION)


def read_note(frame: Bytes) -> Message | None:
    """None if the frame is of another kind."""
    return _load(frame[HEADER.size :], tuple) if frame[:1] == bytes([NOTE]) else None


def _load(data: Bytes | bytearray, expected: type) -> Any:
    try:
        value = marshal.loads(data)
    except (EOFError, ValueError, TypeError, MemoryError, SystemError) as error:
        raise ProtocolError(f"unreadable message: {error}") from None
    if type(value) is not expected:
        raise ProtocolError(f"a {type(value).__name__} came in place of a {expected.__name__}")
    return value


class Stream:
    """One end. `transmit(header, payload)` hands a frame to the carrier."""

    def __init__(
        self,
        transmit: Callable[[bytes, Bytes], None],
        deliver: Callable[[Message, list[Blob]], None],
        on_note: Callable[[Message], None],
        cut: int = CUT,
        window: int = WINDOW,
    ) -> None:
        self.deliver = deliver
        self._transmit, self._on_note = transmit, on_note
        self._cut, self._window = cut, window
        self._batch: list[bytes] = []
        self._batch_size = 0
        self.waiting: deque[tuple[int, Bytes]] = deque()  # for credit
        self._unacknowledged: deque[tuple[int, Bytes]] = deque()
        self._oldest = 0  # the number of the first of those
        self._in_flight = 0
        self._expected = 0
        self._early: dict[int, tuple[int, Bytes]] = {}
        self._owed = 0  # bytes taken since the peer last heard so
        self._assembly: _Assembly | None = None

    def put(self, message: Message, blobs: Sequence[Blob] = ()) -> None:
        """Nothing leaves until `flush`."""
        data = marshal.dumps(message, _MARSHAL_VERSION)
        size = len(data) + 5  # with marshal's prefix
        if not blobs and size <= self._cut:
            if self._batch_size + size > self._cut:
                self._seal_batch()
            self._batch.append(data)
            self._batch_size += size
            return
        if self._batch:
            self._seal_batch()
        parts = [memoryview(data), *(blob.view() for blob in blobs)]
        self.waiting.append((HEAD, marshal.dumps([len(part) for part in parts], _MARSHAL_VERSION)))
        for part in parts:
            self.waiting.extend((PIECE, part[at : at + self._cut]) for at in range(0, len(part), self._cut))

    def flush(self) -> None:
        """Transmit as much as the credits allow."""
        waiting, unacknowledged = self.waiting, self._unacknowledged
        if self._batch:
            self._seal_batch()
        while waiting and self._in_flight < self._window:
            kind, payload = frame = waiting.popleft()
            header = HEADER.pack(kind, self._oldest + len(unacknowledged), self._expected)
            unacknowledged.append(frame)
            self._in_flight += len(payload) + _OVERHEAD
            self._owed = 0
            self._transmit(header, payload)

    def replay(self) -> None:
        """Say again all that the peer may have missed."""
        self.acknowledge()
        for number, (kind, payload) in enumerate(self._unacknowledged, self._oldest):
            self._transmit(HEADER.pack(kind, number, self._expected), payload)

    def acknowledge(self, only_if_owed: bool = False) -> None:
        if self._owed or not only_if_owed:
            self._owed = 0
            self._transmit(HEADER.pack(ACK, 0, self._expected), b"")

    def receive(self, frame: Bytes) -> None:
        if len(frame) < HEADER.size:
            raise ProtocolError("a frame is too short for its header")
        self.receive_parts(frame, frame[HEADER.size :])

    def receive_parts(self, header: Bytes, payload: Bytes) -> None:
        kind, number, acknowledged = HEADER.unpack_from(header)
        if kind == NOTE:
            self._on_note(_load(payload, tuple))
            return
        if acknowledged > self._oldest:
            self._release(acknowledged)
        if kind == ACK or number < self._expected:
            return
        if number > self._expected:
            if number - self._expected > self._window // _OVERHEAD + 1:
                raise ProtocolError(f"frame {number} is beyond its sender's credit")
            self._early[number] = kind, payload
            return
        self._take(kind, payload)
        while self._expected in self._early:
            self._take(*self._early.pop(self._expected))
        if self._owed >= self._window // 4:
            self.acknowledge()

    def _seal_batch(self) -> None:
        batch = self._batch
        self.waiting.append(
            (BATCH, marshal.dumps(batch, _MARSHAL_VERSION)) if batch[1:] else (SINGLE, batch[0])
        )
        self._batch, self._batch_size = [], 0

    def _release(self, acknowledged: int) -> None:
        if acknowledged > self._oldest + len(self._unacknowledged):
            raise ProtocolError(f"frame {acknowledged - 1} was acknowledged, but never sent")
        for _ in range(acknowledged - self._oldest):
            self._in_flight -= len(self._unacknowledged.popleft()[1]) + _OVERHEAD
        self._oldest = acknowledged
        if self.waiting:
            self.flush()

    def _take(self, kind: int, payload: Bytes) -> None:
        self._expected += 1
        self._owed += len(payload) + _OVERHEAD
        assembly = self._assembly
        if kind == SINGLE and assembly is None:
            self.deliver(_load(payload, tuple), [])
        elif kind == BATCH and assembly is None:
            for data in _load(payload, list):
                self.deliver(_load(data, tuple), [])
        elif kind == HEAD and assembly is None:
            self._assembly = _Assembly(_load(payload, list))
        elif kind == PIECE and assembly is not None:
            if assembly.add(payload):
                self._assembly = None
                self.deliver(_load(assembly.message, tuple), assembly.blobs)
        else:
            raise ProtocolError(f"a frame of kind {kind} is out of place")


class _Assembly:
    """A large message as it arrives. Its blobs go straight to shared memory."""

    def __init__(self, sizes: list[Any]) -> None:
        if not sizes or not sizes[0] or not all(type(size) is int and size >= 0 for size in sizes):
            raise ProtocolError("a message has impossible sizes")
        self._missing: int = sizes[0]
        self._later_sizes = deque(sizes[1:])
        self._writer: BlobWriter | None = None
        self.message = bytearray()
        self.blobs: list[Blob] = []

    def add(self, piece: Bytes) -> bool:
        """True once the message is whole."""
        self._missing -= len(piece)
        if self._missing < 0:
            raise ProtocolError("a message is longer than it said")
        if self._writer is None:
            self.message += piece
        else:
            self._writer.write(piece)
        while not self._missing:
            if self._writer is not None:
                self.blobs.append(self._writer.finish())
            if not self._later_sizes:
                return True
            self._missing, self._writer = self._later_sizes.popleft(), BlobWriter()
        return False
