"""A second connection, sealed with AES-GCM: faster than CURVE in bulk, and with no thread to pass through.

The master offers this express pipe over CURVE when it sees a large frame or a quick run of small ones: a
port, a one-time token and a fresh key. Frames keep their numbers, so the stream puts the two connections back
in order, and whatever a broken pipe has lost is replayed over CURVE. Nothing depends on it: where none can be
made, all is slower.
"""

from __future__ import annotations

import mmap
import os
import socket
from collections import deque
from collections.abc import Callable
from struct import Struct

from sos_exec.engine.ignoring import ignoring
from sos_exec.engine.loop import Loop
from sos_exec.engine.remote.stream import CUT, HEADER, Bytes

_LENGTH = Struct("<I")
_PREFIX_SIZE = _LENGTH.size + HEADER.size
_LONGEST = CUT + 1024
_READ_AHEAD = 4096
_TOKEN_SIZE = _TAG_SIZE = 16
_MAX_STRANGERS = 32
_PATIENCE_MS = 30_000  # for an express pipe that a firewall has silently dropped
_UNLESS_BROKEN = ignoring(OSError)


class ExpressPipe:
    """Each frame is a length and a header in the clear, then the payload sealed together with them."""

    def __init__(
        self,
        loop: Loop,
        connection: socket.socket,
        key: bytes,
        receive: Callable[[bytes, bytes], None],
        on_broken: Callable[[], None],
        token: bytes = b"",
    ) -> None:
        """The end that connects passes the token."""
        from cryptography.exceptions import InvalidTag
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self._loop, self._connection, self._receive, self._on_broken = loop, connection, receive, on_broken
        self._cipher, self._forgery = AESGCM(key), InvalidTag
        # A nonce is a count of frames: odd in one direction, even in the other.
        self._send_nonce, self._receive_nonce = (1, 0) if token else (0, 1)
        self._frames: deque[tuple[bytes, Bytes]] = deque()
        self._unwritten: list[Bytes] = [token] if token else []
        self._buffer = memoryview(mmap.mmap(-1, _LONGEST + _READ_AHEAD, mmap.MAP_PRIVATE))  # paid for as used
        self._filled = self._frame_end = 0
        self.proven = not token  # the other end is known to be there
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _PATIENCE_MS)
        loop.set_reader(connection.fileno(), self._read)
        loop.set_writer(connection.fileno(), self._write)

    def send(self, header: bytes, payload: Bytes) -> None:
        if self._unwritten or self._frames:
            return self._frames.append((header, payload))
        self._seal(header, payload)
        with _UNLESS_BROKEN:  # `_write` meets the error again, outside the caller's stack
            self._write_some()
        if self._unwritten:
            self._loop.set_writer(self._connection.fileno(), self._write)

    def close(self) -> None:
        self._filled = 0  # what it has read is not delivered
        if (fd := self._connection.fileno()) >= 0:
            self._loop.set_reader(fd, None)
            self._loop.set_writer(fd, None)
            self._connection.close()

    def _break(self) -> None:
        self.close()
        self._on_broken()

    def _write(self) -> None:
        if not self._unwritten and self._frames:
            self._seal(*self._frames.popleft())
        try:
            self._write_some()
        except BlockingIOError:
            return
        except OSError:
            return self._break()
        if not self._unwritten and not self._frames:
            self._loop.set_writer(self._connection.fileno(), None)

    def _seal(self, header: bytes, payload: Bytes) -> None:
        prefix = _LENGTH.pack(len(payload) + _TAG_SIZE) + header
        nonce = self._send_nonce.to_bytes(12, "little")
        self._unwritten = [prefix, self._cipher.encrypt(nonce, payload, prefix)]
        self._send_nonce += 2

    def _write_some(self) -> None:
        unwritten = self._unwritten
        written = self._connection.sendmsg(unwritten, (), socket.MSG_NOSIGNAL)
        while unwritten and written >= len(unwritten[0]):
            written -= len(unwritten.pop(0))
        if unwritten:
            unwritten[0] = memoryview(unwritten[0])[written:]

    def _read(self) -> None:
        """Little beyond the frame at hand, since what is left over has to be moved to the buffer's start."""
        buffer = self._buffer
        try:
            count = self._connection.recv_into(buffer[self._filled : self._frame_end + _READ_AHEAD])
        except BlockingIOError:
            return
        except OSError:
            count = 0
        if not count:
            return self._break()
        self._filled += count
        while self._filled >= _PREFIX_SIZE:
            end = _PREFIX_SIZE + _LENGTH.unpack_from(buffer)[0]
            if end > _LONGEST:
                return self._break()
            if end > self._filled:
                self._frame_end = end
                return
            prefix, nonce = bytes(buffer[:_PREFIX_SIZE]), self._receive_nonce.to_bytes(12, "little")
            try:
                payload = self._cipher.decrypt(nonce, buffer[_PREFIX_SIZE:end], prefix)
            except self._forgery:
                return self._break()
            self._receive_nonce += 2
            self._filled, self._frame_end, self.proven = self._filled - end, 0, True
            if self._filled:
                buffer[: self._filled] = buffer[end : end + self._filled]
            self._receive(prefix[_LENGTH.size :], payload)


class ExpressGate:
    """Where the master waits for the express pipes it has offered. It listens only while it expects one."""

    def __init__(self, loop: Loop, listen: Callable[[], socket.socket]) -> None:
        self._loop, self._listen = loop, listen
        self._listener: socket.socket | None = None
        self._offers: dict[bytes, Callable[[socket.socket], None]] = {}
        self._strangers: dict[socket.socket, bytes] = {}

    def offer(self, seconds: float, on_connected: Callable[[socket.socket], None]) -> tuple[int, bytes]:
        """The port and the token."""
        if self._listener is None:
            self._listener = self._listen()
            self._listener.setblocking(False)
            self._loop.set_reader(self._listener.fileno(), self._accept)
        token = os.urandom(_TOKEN_SIZE)
        self._offers[token] = on_connected
        self._loop.call_later(seconds, lambda: self._withdraw(token))
        return self._listener.getsockname()[1], token

    def close(self) -> None:
        self._offers.clear()
        for stranger in list(self._strangers):
            self._forget(stranger).close()
        if self._listener is not None:
            self._loop.set_reader(self._listener.fileno(), None)
            self._listener.close()
            self._listener = None

    def _withdraw(self, token: bytes) -> None:
        self._offers.pop(token, None)
        if not self._offers:
            self.close()

    def _accept(self) -> None:
        assert self._listener is not None
        try:
            stranger, _ = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # no descriptor to spare
            return self.close()
        if len(self._strangers) >= _MAX_STRANGERS + len(self._offers):
            self._forget(next(iter(self._strangers))).close()
        stranger.setblocking(False)
        self._strangers[stranger] = b""
        self._loop.set_reader(stranger.fileno(), lambda: self._read_token(stranger))

    def _read_token(self, stranger: socket.socket) -> None:
        try:
            data = stranger.recv(_TOKEN_SIZE - len(self._strangers[stranger]))
        except BlockingIOError:
            return
        except OSError:
            data = b""
        token = self._strangers[stranger] = self._strangers[stranger] + data
        if data and len(token) < _TOKEN_SIZE:
            return
        self._forget(stranger)
        if on_connected := self._offers.get(token):
            self._withdraw(token)
            on_connected(stranger)
        else:
            stranger.close()

    def _forget(self, stranger: socket.socket) -> socket.socket:
        self._loop.set_reader(stranger.fileno(), None)
        del self._strangers[stranger]
        return stranger
