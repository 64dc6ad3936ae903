"""How an agent finds its master: all addresses at once, then a tunnel through its launcher."""

from __future__ import annotations

import os
import struct

from sos_exec.engine.ignoring import ignoring
from sos_exec.engine.loop import Loop
from sos_exec.engine.remote import libzmq
from sos_exec.engine.remote.libzmq import CONNECTED, DISCONNECTED, READY, RETRYING, Context, Socket
from sos_exec.engine.remote.stream import CUT
from sos_exec.engine.remote.ticket import STDIN_FD, STDOUT_FD, TUNNEL, TUNNEL_MARK, Ticket
from sos_exec.engine.remote.timing import Timing
from sos_exec.engine.remote.watched import Watched

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

_ANSWER_SECONDS = 2.0  # long enough for one lost SYN
_HANDSHAKE_SECONDS = 10.0  # once something has answered: the master may be greeting hundreds
_TCP_SHARE = 0.8  # of the timeout: TCP counts from its first retransmission, on a coarse timer


class Line:
    """A socket that keeps connecting to one address. Its owner sets the two callbacks."""

    def __init__(self, loop: Loop, context: Context, ticket: Ticket, address: str) -> None:
        self.address = address
        self.on_event: Callable[[int], None] = lambda event: None
        self.on_frame: Callable[[bytes], None] = lambda frame: None
        timing = Timing(ticket.fence)
        self.timeout = timeout = timing.heartbeat_timeout(address == TUNNEL)
        ping = timing.ping(address == TUNNEL)
        self.blind_time = timing.heartbeat + timeout  # how long a dead connection may still look alive
        dealer = Socket(
            context,
            libzmq.DEALER,
            CURVE_SERVER=1,
            CURVE_SECRETKEY=ticket.agent_secret,
            ZAP_DOMAIN=b"sos-exec",
            MAXMSGSIZE=2 * CUT,
            IPV6=int(":" in address),
            HEARTBEAT_IVL=int(ping * 1000),
            HEARTBEAT_TIMEOUT=int(timeout * 1000),
            HEARTBEAT_TTL=int((ping + timeout) * 1000),  # has the master drop its side too
            # Times our beats, and a blocked write, during which libzmq neither sends nor times a ping.
            TCP_MAXRT=int(timeout * _TCP_SHARE * 1000),
            CONNECT_TIMEOUT=1500,  # TCP's own retries soon come too far apart for a short outage
        )
        name = f"inproc://events-{id(self)}"
        dealer.monitor(name, CONNECTED | READY | DISCONNECTED | RETRYING)
        events = Socket(context, libzmq.PAIR)
        events.connect(name)
        self._events = Watched(loop, events, self._on_event)
        self.dealer = Watched(loop, dealer, lambda frame: self.on_frame(frame))
        if address == TUNNEL:
            endpoint, self.await_tunnel = _open_tunnel(self.blind_time)
            dealer.connect(endpoint)
        else:
            dealer.connect(f"tcp://{f'[{address}]' if ':' in address else address}:{ticket.port}")

    def poll_events(self) -> None:
        self._events.drain()

    def close(self, linger: float = 0.0) -> None:
        self.dealer.socket.monitor(None, 0)  # or libzmq's thread would block on an event for nobody
        self._events.close()
        self.dealer.close(linger)

    def _on_event(self, event: bytes, endpoint: bytes) -> None:
        self.on_event(struct.unpack_from("=H", event)[0])


def check_client_keys(loop: Loop, context: Context, allowed: bytes) -> Watched:
    """Answer libzmq's question (ZeroMQ RFC 27) about each client: CURVE by itself would accept any."""
    handler = Socket(context, libzmq.REP)
    handler.bind("inproc://zeromq.zap.01")

    def answer(version: bytes, request: bytes, *details: bytes) -> None:
        known = details[3:] == (b"CURVE", libzmq.binary_key(allowed))
        handler.send(version, request, b"200" if known else b"400", b"", b"", b"")

    return Watched(loop, handler, answer)


def dial(loop: Loop, context: Context, ticket: Ticket) -> Line | None:
    """The first line on which both ends have proved their keys."""
    line = _race(loop, [Line(loop, context, ticket, address) for address in ticket.addresses])
    if line is None and ticket.may_tunnel:
        line = _race(loop, [Line(loop, context, ticket, TUNNEL)], patience=Timing(ticket.fence).start_limit)
    return line


def _race(loop: Loop, lines: Sequence[Line], patience: float = _HANDSHAKE_SECONDS) -> Line | None:
    hopeful, answered, ready = set(lines), set(), []

    def on_event(line: Line, event: int) -> None:
        if event == READY:
            ready.append(line)
        elif event == CONNECTED:
            answered.add(line)
        else:
            hopeful.discard(line)
            if line in ready:
                ready.remove(line)

    for line in lines:
        line.on_event = lambda event, line=line: on_event(line, event)  # type: ignore[misc]
    timers = [
        loop.call_later(_ANSWER_SECONDS, lambda: hopeful.intersection_update(answered)),
        loop.call_later(patience, hopeful.clear),
    ]
    loop.run_until(lambda: ready or not hopeful)
    for timer in timers:
        timer.cancel()
    winner = ready[0] if ready else None
    for line in lines:
        if line is not winner:
            line.close()
    return winner


def _open_tunnel(longest_silence: float) -> tuple[str, Callable[[], object]]:
    """An endpoint joined to our launcher's stdin and stdout, and a wait for its last bytes to leave.

    It closes after `longest_silence`, which libzmq would not notice while a write is blocked.
    """
    import select
    import socket
    import threading

    name = f"sos-exec-{os.urandom(12).hex()}"
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"\0{name}")  # abstract: it leaves no file
    listener.listen(1)
    drained = threading.Event()

    def inward() -> None:
        with listener:
            connection, _ = listener.accept()
        with ignoring(OSError):
            os.write(STDOUT_FD, TUNNEL_MARK)
            # The master's first bytes show that it has stopped reading our stdout as text.
            data = os.read(STDIN_FD, CUT)
            threading.Thread(target=outward, args=[connection], daemon=True).start()
            while data:
                connection.sendall(data)
                heard = select.select([STDIN_FD], [], [], longest_silence)[0]
                data = os.read(STDIN_FD, CUT) if heard else b""
            connection.shutdown(socket.SHUT_RDWR)

    def outward(connection: socket.socket) -> None:
        with ignoring(OSError), open(STDOUT_FD, "wb", closefd=False) as stdout:
            while data := connection.recv(CUT):
                stdout.write(data)
                stdout.flush()
        drained.set()

    threading.Thread(target=inward, daemon=True).start()
    return f"ipc://@{name}", lambda: drained.wait(1)
