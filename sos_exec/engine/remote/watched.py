"""A ZeroMQ socket on our event loop."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from sos_exec.engine.loop import Loop
    from sos_exec.engine.remote.libzmq import Socket

_TURN = 256  # messages read before timers and other descriptors get their turn


class Watched:
    """Calls back with the parts of each message."""

    def __init__(self, loop: Loop, socket: Socket, callback: Callable[..., None]) -> None:
        self.socket = socket
        self._loop, self._callback = loop, callback
        self._fd = socket.fileno()
        self._open = True
        self._check_due = True
        loop.set_reader(self._fd, self.drain)
        loop.defer(self.drain)

    def send(self, *parts: bytes) -> None:
        if not self._open:
            return
        self.socket.send(*parts)
        # The descriptor signals only changes, and sending may have swallowed one.
        if not self._check_due:
            self._check_due = True
            self._loop.defer(self.drain)

    def drain(self) -> None:
        self._check_due = True
        try:
            for _ in range(_TURN):
                if not self._open or not (parts := self.socket.receive()):
                    return
                self._callback(*parts)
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
            self.socket.close(linger)
