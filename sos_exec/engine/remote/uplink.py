"""The agent's end of its link, which decides when the agent must stop its tasks (see timing.py)."""

from __future__ import annotations

import _signal as signal  # type: ignore[import-not-found]
import ctypes
import errno
import time

from sos_exec.engine.blobs import Blob
from sos_exec.engine.ignoring import ignoring
from sos_exec.engine.loop import Loop
from sos_exec.engine.remote.dial import Line
from sos_exec.engine.remote.libzmq import DISCONNECTED, READY, RETRYING
from sos_exec.engine.remote.link import Link
from sos_exec.engine.remote.ticket import TUNNEL, Ticket
from sos_exec.engine.remote.timing import STOP_GRACE, Timing

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket
    from collections import deque
    from collections.abc import Callable

    from sos_exec.engine.channel import Message
else:
    from _collections import deque

_LAST_WORDS = 1.0  # seconds for what is still queued when the agent stops


class Uplink(Link):
    """Sets `ending`, with the reason and the tasks' grace period, when the agent must stop."""

    def __init__(
        self, loop: Loop, line: Line, ticket: Ticket, deliver: Callable[[Message, list[Blob]], None]
    ) -> None:
        super().__init__(loop, deliver)
        self.ending: tuple[str, float] | None = None
        self.on_credit: Callable[[bool], None] = lambda available: None
        self._line, self._ticket, self._timing = line, ticket, Timing(ticket.fence)
        self._starved = self._closing = False
        self._connections = 0
        self._connected_at: float | None = None
        self._reached_at = (
            time.monotonic()
        )  # our words are known to have reached the master's host until then
        self._fence_timer = loop.call_later(ticket.fence, self._check_fence)
        self._checked_at = self._reached_at
        self._beats: deque[float] = deque()  # sent on this connection, and not yet sure to have arrived
        self._last_word = self._reached_at
        self._probe: socket.socket | None = None
        self._switch = _DeadMansSwitch()
        line.on_frame, line.on_event = self._on_frame, self._on_event
        self._on_event(READY)
        self._beat()

    def end(self, why: str, grace: float = STOP_GRACE) -> None:
        self.ending = self.ending or (why, grace)

    def expect_to_close(self, seconds: float) -> None:
        """Stopping the tasks blocks the loop, but must not take for ever."""
        self._switch.arm(seconds)

    def close(self, why: str) -> None:
        """Call once every task is gone: the master may then give them away at once."""
        self._closing = True
        self.on_credit = lambda available: None
        if self._express:  # the goodbye must not overtake the tasks' last words
            self._recover()
        self.stream.flush()
        timer = self._loop.call_later(_LAST_WORDS, lambda: timer.cancel())
        self._loop.run_until(lambda: not (self.stream.waiting and self._connected_at and timer.callback))
        self._close_probe()
        self.note("goodbye", why)
        self._line.close(linger=0.0 if self._connected_at is None else 1.0)

    def _carry(self, frame: bytes) -> None:
        if self._connected_at is not None:
            self._line.dealer.send(frame)

    def _flush(self) -> None:
        self._flush_due = False
        self.stream.flush()
        if self.stream.waiting and not self._starved:
            self._starved = True
            self.on_credit(False)

    def _on_frame(self, frame: bytes) -> None:
        self.stream.receive(frame)
        if self._starved:
            self._check_credit()

    def _on_express_frame(self, header: bytes, payload: bytes) -> None:
        self.stream.receive_parts(header, payload)
        self._check_credit()

    def _check_credit(self) -> None:
        if self._starved and not self.stream.waiting:
            self._starved = False
            self.on_credit(True)

    def _on_note(self, note: Message) -> None:
        match note:
            case ("stop", *_):
                self.end("the master told it to stop")
            case ("connected", count) if count == self._connections and self._connected_at is not None:
                self._reached_at = max(self._reached_at, self._connected_at)
            case ("replay",):
                self._recover()
            case ("express", int(port), bytes(token), bytes(key)) if not self._closing:
                self._open_express(port, token, key)
            case ("express open",) if self._express:
                self._express.proven = True

    def _on_event(self, event: int) -> None:
        if event == READY:
            self._close_probe()
            self._connections += 1
            self._connected_at = time.monotonic()
            self._beats = deque([self._connected_at])
            self.note("connect", self._ticket.session, self._connections)
            self._recover()
        elif event in (DISCONNECTED, RETRYING):
            # If we were held up, this news may be old.
            self._credit_connection(min(time.monotonic(), self._checked_at + self._timing.heartbeat))
            self._connected_at = None
            if self._line.address == TUNNEL:
                self.end("its tunnel to the master closed", self._timing.grace)
            else:
                self._probe_master()

    def _beat(self) -> None:
        self._check_fence()
        if self._connected_at is not None:
            self._beats.append(time.monotonic())
        self.stream.acknowledge()  # doubles as our sign of life
        # On the wall clock's beat, so that the master wakes once for all its hosts.
        self._loop.call_later(self._timing.heartbeat - time.time() % self._timing.heartbeat, self._beat)

    def _credit_connection(self, alive_at: float) -> None:
        """Beats and pings are answered without the GIL, so a connection that lasts is proof of the master.

        But not of much later than our last word, from which the master counts: we may have been frozen since.
        """
        if self._connected_at is not None and alive_at - self._line.blind_time > self._connected_at:
            while self._beats and self._beats[0] <= alive_at - self._line.timeout:
                self._last_word = self._beats.popleft()
            self._reached_at = min(alive_at - self._line.blind_time, self._last_word + self._timing.pause)

    def _check_fence(self) -> None:
        now = time.monotonic()
        self._line.poll_events()
        self._checked_at = now
        self._credit_connection(now)
        left = self._reached_at + self._timing.fence - now
        if not self._closing:
            self._switch.arm(self._reached_at + self._timing.last_resort - now)
        self._fence_timer.cancel()
        if left <= 0:
            self.end(f"it was cut off from the master for {self._timing.fence:g} s", self._timing.grace)
        elif left < self._timing.heartbeat:
            self._fence_timer = self._loop.call_later(left, self._check_fence)

    def _probe_master(self) -> None:
        """libzmq does not say why it cannot connect, and a refusal means that the master is gone."""
        import socket

        def on_result() -> None:
            if probe.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == errno.ECONNREFUSED:
                self.end("the master has gone", self._timing.grace)
            self._close_probe()

        if self._probe is None:
            with ignoring(OSError):
                self._probe = probe = self._start_connecting(self._ticket.port)
                probe.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1500)
                self._loop.set_writer(probe.fileno(), on_result)

    def _close_probe(self) -> None:
        if self._probe is not None:
            self._loop.set_writer(self._probe.fileno(), None)
            self._probe.close()
            self._probe = None

    def _open_express(self, port: int, token: bytes, key: bytes) -> None:
        from sos_exec.engine.remote.express import ExpressPipe

        if self._express:
            self._on_express_broken()
        with ignoring(OSError):
            connection = self._start_connecting(port)
            self._express = ExpressPipe(
                self._loop, connection, key, self._on_express_frame, self._on_express_broken, token
            )

    def _start_connecting(self, port: int) -> socket.socket:
        import socket

        address = self._line.address
        connection = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        connection.setblocking(False)
        connection.connect_ex((address, port))
        return connection


class _DeadMansSwitch:
    """A kernel timer that sends this process SIGKILL, which works even while it is stopped."""

    def __init__(self) -> None:
        libc = ctypes.CDLL(None, use_errno=True)
        self._library = libc if hasattr(libc, "timer_create") else ctypes.CDLL("librt.so.1", use_errno=True)
        self._timer = ctypes.c_void_p()
        event = (ctypes.c_int * 16)()  # struct sigevent: a pointer, the signal, then 0 for SIGEV_SIGNAL
        event[ctypes.sizeof(ctypes.c_void_p) // ctypes.sizeof(ctypes.c_int)] = signal.SIGKILL
        if self._library.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(self._timer)):
            raise OSError(ctypes.get_errno(), "cannot create a timer")

    def arm(self, seconds: float) -> None:
        whole, fraction = divmod(max(seconds, 0.001), 1)
        setting = (ctypes.c_long * 4)(0, 0, int(whole), int(fraction * 1e9))  # struct itimerspec
        self._library.timer_settime(self._timer, 0, setting, None)
