"""Messages between the processes of one host, over a socket pair.

A frame is an 8-byte length and a marshalled tuple. An empty frame carries a descriptor for the next one.
"""

from __future__ import annotations

import _socket  # `socket` takes ten times as long to import, in every process of every run
import errno
import marshal
import os
import struct
import time

from sos_exec.engine.blobs import Blob

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections import deque
    from collections.abc import Callable, Sequence
    from typing import Any

    from sos_exec.engine.loop import Loop

    Message = tuple[Any, ...]
    Send = Callable[[Message, Sequence[Blob]], None]
else:
    from _collections import deque

_LENGTH = struct.Struct("<Q")
_FD = struct.Struct("i")
_CARRIER = _LENGTH.pack(0)
_ANCILLARY = _socket.CMSG_SPACE(_FD.size)
_READ_SIZE = 1 << 16


def socket_pair() -> tuple[int, int]:
    ours, theirs = _socket.socketpair()
    return ours.detach(), theirs.detach()


class Channel:
    """The blocking end, for workers and the keeper. Takes over the descriptor."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, fd)
        self._socket.setblocking(True)  # whatever default timeout the user's program has set
        self._partial = bytearray()
        self._descriptors: deque[int] = deque()
        self._carried: list[int] = []

    def send(self, message: Message, blobs: Sequence[Blob] = ()) -> None:
        for blob in blobs:
            while not self._send_blob(blob):
                time.sleep(0.002)
        data = marshal.dumps(message)
        self._socket.sendall(_LENGTH.pack(len(data)) + data, _socket.MSG_NOSIGNAL)

    def read(self) -> list[tuple[Message, list[int]]]:
        """The messages that one read completes, each with its descriptors. Raises EOFError at the end."""
        try:
            data, ancillary, _, _ = self._socket.recvmsg(_READ_SIZE, _ANCILLARY, _socket.MSG_CMSG_CLOEXEC)
        except ConnectionError:
            raise EOFError from None
        if not data:
            raise EOFError
        for _, _, packed in ancillary:
            self._descriptors.extend(fd for (fd,) in _FD.iter_unpack(packed))
        partial = self._partial
        if (
            not partial
            and not self._carried
            and len(data) > 8
            and len(data) == 8 + _LENGTH.unpack_from(data)[0]
        ):
            return [(marshal.loads(data[8:]), [])]
        partial += data
        messages, at = [], 0
        while len(partial) - at >= 8:
            end = at + 8 + _LENGTH.unpack_from(partial, at)[0]
            if end > len(partial):
                break
            if end > at + 8:
                messages.append((marshal.loads(partial[at + 8 : end]), self._carried))
                self._carried = []
            elif self._descriptors:
                self._carried.append(self._descriptors.popleft())
            else:
                raise OSError(errno.EMFILE, "too many open files: raise the limit with `ulimit -n`")
            at = end
        del partial[:at]
        return messages

    def close(self) -> None:
        self._socket.close()
        while self._descriptors:
            os.close(self._descriptors.pop())

    def _send_blob(self, blob: Blob) -> bool:
        """False if this user has too many descriptors in flight, which passes as they are read."""
        fd = blob.export()
        rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, _FD.pack(fd))]
        try:
            self._socket.sendmsg([_CARRIER], rights, _socket.MSG_NOSIGNAL)
        except OSError as error:
            if error.errno != errno.ETOOMANYREFS:
                raise
            return False
        finally:
            os.close(fd)
        return True


class LoopChannel(Channel):
    """The agent's end, which never blocks."""

    def __init__(self, fd: int, loop: Loop, receive: Send, ended: Callable[[], None]) -> None:
        super().__init__(fd)
        self._socket.setblocking(False)
        self._loop, self._receive, self._ended = loop, receive, ended
        self._backlog: deque[bytes | memoryview | Blob] = deque()
        self.open = True
        self.listen(True)

    def listen(self, wanted: bool) -> None:
        if self.open:
            self._loop.set_reader(self.fd, self.read_some if wanted else None)

    def send(self, message: Message, blobs: Sequence[Blob] = ()) -> None:
        if self.open:
            data = marshal.dumps(message)
            waiting = bool(self._backlog)
            self._backlog += (*blobs, _LENGTH.pack(len(data)) + data)
            if not waiting and not self._write():
                self._loop.set_writer(self.fd, self._write_more)

    def read_some(self) -> bool:
        """Whether there may be more to read."""
        if not self.open:
            return False
        try:
            messages = self.read()
        except BlockingIOError:
            return False
        except EOFError:
            self.close()
            self._ended()
            return False
        for message, descriptors in messages:
            self._receive(message, [Blob(fd) for fd in descriptors] if descriptors else ())
        return True

    def close(self) -> None:
        if self.open:
            self.listen(False)
            self._loop.set_writer(self.fd, None)
            self.open = False
            self._backlog.clear()
            super().close()

    def _write_more(self) -> None:
        if self._write():
            self._loop.set_writer(self.fd, None)

    def _write(self) -> bool:
        backlog = self._backlog
        try:
            while backlog:
                item = backlog[0]
                if isinstance(item, Blob):
                    if not self._send_blob(item):
                        return False
                elif (sent := self._socket.send(item, _socket.MSG_NOSIGNAL)) < len(item):
                    backlog[0] = memoryview(item)[sent:]
                    return False
                backlog.popleft()
        except ConnectionError:  # reading will find the end, after what the peer had still sent
            backlog.clear()
        except BlockingIOError:
            pass
        return not backlog
