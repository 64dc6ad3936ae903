"""The part of ZeroMQ's C interface that we use, from the copy that pyzmq installs.

Importing pyzmq itself, with all that it imports, would double the time an agent takes to start.
"""

from __future__ import annotations

import ctypes
import errno
import os
import sys
from _frozen_importlib_external import PathFinder
from ctypes import c_int, c_size_t, c_void_p

# From zmq.h, where they never change.
PAIR, REP, DEALER, ROUTER = 0, 4, 5, 6
CONNECTED, RETRYING, DISCONNECTED, READY = 1, 4, 512, 4096  # EVENT_ and CONNECT_RETRIED, HANDSHAKE_SUCCEEDED
OPTIONS = {
    "LINGER": 17,
    "MAXMSGSIZE": 22,
    "SNDHWM": 23,
    "RCVHWM": 24,
    "TCP_KEEPALIVE": 34,
    "TCP_KEEPALIVE_IDLE": 36,
    "TCP_KEEPALIVE_INTVL": 37,
    "IPV6": 42,
    "CURVE_SERVER": 47,
    "CURVE_PUBLICKEY": 48,
    "CURVE_SECRETKEY": 49,
    "CURVE_SERVERKEY": 50,
    "ZAP_DOMAIN": 55,
    "HEARTBEAT_IVL": 75,
    "HEARTBEAT_TTL": 76,
    "HEARTBEAT_TIMEOUT": 77,
    "CONNECT_TIMEOUT": 79,
    "TCP_MAXRT": 80,
    "USE_FD": 89,
}
_FD, _DONTWAIT, _SNDMORE = 14, 1, 2


def _extension_path() -> str:
    """Of pyzmq's extension module, which holds libzmq or links to it."""
    package = PathFinder.find_spec("zmq")
    folders = [f"{top}/backend/cython" for top in (package and package.submodule_search_locations) or ()]
    if (extension := PathFinder.find_spec("_zmq", folders)) and extension.origin:
        return extension.origin
    import zmq.backend  # laid out in another way, or missing

    return str(sys.modules[zmq.backend.Context.__module__].__file__)


_PATH = _extension_path()
# Its calls keep the GIL. None blocks, and a busy main script would take 5 ms to give it back.
_library = ctypes.PyDLL(_PATH, use_errno=True)
_library.zmq_ctx_new.restype = _library.zmq_socket.restype = _library.zmq_msg_data.restype = c_void_p


def _call(function: ctypes._NamedFuncPointer, *arguments: object) -> int:
    while (result := function(*arguments)) in (-1, None):
        if (code := ctypes.get_errno()) != errno.EINTR:
            raise OSError(code, f"{function.__name__}: {os.strerror(code)}")
    return int(result)


def new_key_pair() -> tuple[bytes, bytes]:
    """Public and secret, as text."""
    public, secret = ctypes.create_string_buffer(41), ctypes.create_string_buffer(41)
    _call(_library.zmq_curve_keypair, public, secret)
    return public.value, secret.value


def binary_key(text: bytes) -> bytes:
    key = ctypes.create_string_buffer(32)
    _library.zmq_z85_decode(key, text)
    return key.raw


class Context:
    def __init__(self) -> None:
        self.handle = c_void_p(_call(_library.zmq_ctx_new))

    def close(self) -> None:
        """Waits for its sockets to close."""
        handle, self.handle = self.handle, c_void_p()
        if handle:
            _call(ctypes.CDLL(_PATH, use_errno=True).zmq_ctx_term, handle)


class Socket:
    """Never blocks. Once closed it raises OSError."""

    def __init__(self, context: Context, kind: int, **options: int | bytes) -> None:
        self._handle = c_void_p(_call(_library.zmq_socket, context.handle, kind))
        self._message = (ctypes.c_uint64 * 8)()  # zmq_msg_t
        _library.zmq_msg_init(self._message)
        try:
            # No high-water marks: credits bound the queues, and a full one would stall the heartbeats.
            for name, value in {"LINGER": 0, "SNDHWM": 0, "RCVHWM": 0, **options}.items():
                self._set(name, value)
        except OSError:
            self.close()
            raise

    def fileno(self) -> int:
        """Readable when the socket's state may have changed."""
        fd = c_int()
        size = c_size_t(ctypes.sizeof(fd))
        _call(_library.zmq_getsockopt, self._handle, _FD, ctypes.byref(fd), ctypes.byref(size))
        return fd.value

    def bind(self, endpoint: str) -> None:
        _call(_library.zmq_bind, self._handle, endpoint.encode())

    def connect(self, endpoint: str) -> None:
        _call(_library.zmq_connect, self._handle, endpoint.encode())

    def monitor(self, endpoint: str | None, events: int) -> None:
        _call(_library.zmq_socket_monitor, self._handle, endpoint and endpoint.encode(), events)

    def send(self, *parts: bytes) -> None:
        for number, part in enumerate(parts, 1):
            flags = _DONTWAIT | _SNDMORE * (number < len(parts))
            _call(_library.zmq_send, self._handle, part, c_size_t(len(part)), flags)

    def receive(self) -> list[bytes]:
        """The parts of the next message; none if there is no message."""
        parts: list[bytes] = []
        while not parts or _library.zmq_msg_more(self._message):
            try:
                size = _call(_library.zmq_msg_recv, self._message, self._handle, _DONTWAIT)
            except BlockingIOError:
                break
            parts.append(ctypes.string_at(_library.zmq_msg_data(self._message), size))
        return parts

    def close(self, linger: float = 0.0) -> None:
        self._set("LINGER", int(linger * 1000))
        handle, self._handle = self._handle, c_void_p()
        _library.zmq_msg_close(self._message)
        _call(_library.zmq_close, handle)

    def _set(self, name: str, value: int | bytes) -> None:
        if isinstance(value, int):
            value = bytes(ctypes.c_int64(value) if name == "MAXMSGSIZE" else c_int(value))
        _call(_library.zmq_setsockopt, self._handle, OPTIONS[name], value, c_size_t(len(value)))
