"""ZeroMQ sockets on our event loop, and the run's keys.

CURVE's roles are the reverse of TCP's: the master listens, but is the CURVE client. A client accepts only
the one server key it knows, and libzmq checks that without the GIL, which the user's script may hold for
minutes. The check of the client's key, which needs Python, falls to the agent, which runs no user code.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import zmq
import zmq.backend

from sos_exec.engine.loop import Loop

# Only pyzmq's backend is used: its convenience layer and its enums cost more than the calls themselves.
_backend: Any = zmq.backend
Context = Any
Socket = Any
_EVENTS, _POLLIN, _NOBLOCK, _MORE = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.NOBLOCK), int(zmq.SNDMORE)
_TURN = 256  # messages read before timers and other descriptors get their turn


class Keys(NamedTuple):
    """Made for one run. Agents are given the master's public key and their own pair."""

    master_public: bytes
    master_secret: bytes
    agent_public: bytes
    agent_secret: bytes

    @classmethod
    def generate(cls) -> Keys:
        return cls(*zmq.curve_keypair(), *zmq.curve_keypair())


def new_context() -> Context:
    return _backend.Context()


def new_socket(context: Context, kind: int, **options: int | bytes) -> Socket:
    socket = _backend.Socket(context, kind)
    # No high-water marks: credits bound the queues, and a full one would stall the heartbeats.
    for name, value in {"LINGER": 0, "SNDHWM": 0, "RCVHWM": 0, **options}.items():
        socket.set(getattr(zmq, name), value)
    return socket


class Watched:
    """Calls back with the parts of each message. It is quicker when told how many they all have."""

    def __init__(
        self, loop: Loop, socket: Socket, callback: Callable[..., None], parts: int | None = None
    ) -> None:
        self.socket = socket
        self._loop, self._callback, self._parts = loop, callback, parts
        self._fd = socket.get(zmq.FD)
        self._open = True
        self._check_due = True
        loop.set_reader(self._fd, self.drain)
        loop.defer(self.drain)

    def send(self, data: bytes, peer: bytes | None = None) -> None:
        if not self._open:
            return
        if peer is not None:
            self.socket.send(peer, _MORE)
        self.socket.send(data, _NOBLOCK)
        # The descriptor signals only changes, and sending may have swallowed one.
        if not self._check_due:
            self._check_due = True
            self._loop.defer(self.drain)

    def drain(self) -> None:
        socket, callback, parts = self.socket, self._callback, self._parts
        self._check_due = True
        try:
            for _ in range(_TURN):
                if not self._open or not socket.get(_EVENTS) & _POLLIN:
                    return
                if parts == 1:
                    callback(socket.recv())
                elif parts == 2:
                    callback(socket.recv(), socket.recv())
                else:
                    callback(*self._receive_all_parts())
            self._loop.call_later(0, self.drain)
        except BaseException:
            self._loop.call_later(0, self.drain)  # the loop may be run again, to stop the agents
            raise
        finally:
            self._check_due = False

    def close(self, linger: float = 0.0) -> None:
        if self._open:
            self._open = False
            self._loop.set_reader(self._fd, None)
            self.socket.close(int(linger * 1000))

    def _receive_all_parts(self) -> list[bytes]:
        parts = [self.socket.recv()]
        while self.socket.get(zmq.RCVMORE):
            parts.append(self.socket.recv())
        return parts
