"""The master's port, and its end of each link."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from sos_exec.core.errors import HostError, InputError
from sos_exec.engine.blobs import Blob
from sos_exec.engine.loop import Loop
from sos_exec.engine.remote.express import ExpressGate, ExpressPipe
from sos_exec.engine.remote.keys import Keys
from sos_exec.engine.remote.libzmq import ROUTER, Context, Socket
from sos_exec.engine.remote.link import Link
from sos_exec.engine.remote.stream import CUT, Bytes, ProtocolError, note_frame, read_note
from sos_exec.engine.remote.ticket import TUNNEL
from sos_exec.engine.remote.watched import Watched

if TYPE_CHECKING:
    from sos_exec.engine.channel import Message

# What makes an express pipe worth its descriptor, and the import of `cryptography` at both ends.
_LARGE_FRAME = 64 << 10
_QUICK_RUN, _QUICK_RUN_SECONDS = 200, 0.5
_EXPRESS_OFFER_SECONDS = 30.0
_EXPRESS_RETRY_SECONDS = 600.0  # after an offer that was not taken up: a firewall, probably
# CURVE's queue holds copies, so while a pipe is being made it is given only so much, for so long.
_BYTES_MEANWHILE, _HOLD_SECONDS = 2 * CUT, 2.0


class Hub:
    def __init__(self, loop: Loop, interface: str | None, express_pipes: int, fence: float) -> None:
        self.loop = loop
        self.express_pipes_left = express_pipes  # there are descriptors for this many more
        self.addresses = own_addresses(interface)
        self._bound = self.addresses[0] if interface else ""
        self.keys = Keys.generate()
        self.links: dict[bytes, MasterLink] = {}  # by session
        self.peers: dict[bytes, MasterLink] = {}  # by ZeroMQ's name for the current connection
        self._warnings: set[int] = set()
        self.gate = ExpressGate(loop, self._listen)
        try:
            listener = self._listen()
        except OSError as error:
            raise HostError(f"cannot listen for other hosts on {interface or 'any port'}: {error}") from None
        self.port: int = listener.getsockname()[1]
        listener.setblocking(False)
        self._context = Context()
        router = Socket(
            self._context,
            ROUTER,
            CURVE_PUBLICKEY=self.keys.master_public,
            CURVE_SECRETKEY=self.keys.master_secret,
            CURVE_SERVERKEY=self.keys.agent_public,
            MAXMSGSIZE=2 * CUT,  # also before the handshake: a stranger cannot make us allocate more
            # Or each outage would leave us a descriptor for the connection that the agent gave up.
            TCP_KEEPALIVE=1,
            TCP_KEEPALIVE_IDLE=int(fence),
            TCP_KEEPALIVE_INTVL=int(fence),
            USE_FD=listener.detach(),
        )
        router.bind(f"tcp://*:{self.port}")
        self.router = Watched(loop, router, self._on_frame)

    def connect_locally(self) -> socket.socket:
        """A connection to our own port, for a tunnel."""
        connection = socket.create_connection((self._bound or "127.0.0.1", self.port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def pass_on_warning(self, number: int) -> None:
        """Act as if the scheduler had warned the master too, if anything here listens for that."""
        if number not in self._warnings and callable(signal.getsignal(number)):
            self._warnings.add(number)
            os.kill(os.getpid(), number)

    def close(self) -> None:
        for link in list(self.links.values()):
            link.close()
        self.gate.close()
        self.router.close()
        self._context.close()

    def _listen(self) -> socket.socket:
        both = not self._bound and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both or ":" in self._bound else socket.AF_INET
        return socket.create_server((self._bound, 0), family=family, backlog=4096, dualstack_ipv6=both)

    def _on_frame(self, peer: bytes, frame: bytes) -> None:
        if link := self.peers.get(peer):
            link.silence = 0.0
            try:
                link.stream.receive(frame)
            except ProtocolError as error:
                link.on_fault(str(error))
            link.consider_express(len(frame))
            return
        # Anything else on a new connection was queued for the old one, and will be replayed.
        with contextlib.suppress(ProtocolError):
            match read_note(frame):
                case ("connect", bytes(session), int(count)) if session in self.links:
                    self.links[session].on_connected(peer, count)
                case ("connect", *_):
                    self.router.send(peer, note_frame("stop"))


class MasterLink(Link):
    """Made before its agent starts, which then names the session."""

    def __init__(
        self,
        hub: Hub,
        deliver: Callable[[Message, list[Blob]], None],
        on_goodbye: Callable[[str], None],
        on_fault: Callable[[str], None],
    ) -> None:
        super().__init__(hub.loop, deliver)
        self._hub, self._on_goodbye, self.on_fault = hub, on_goodbye, on_fault
        self.session = os.urandom(16)
        self.silence = 0.0  # seconds, counted by the owner
        self.route = TUNNEL  # or the address of ours that the agent has reached
        self._peer: bytes | None = None
        self._connections = 0
        self._next_offer = 0.0
        self._heard, self._counting_since = 0, time.monotonic()
        self._held: list[tuple[bytes, Bytes]] | None = None
        self._sent_meanwhile = 0
        self._stopping = self._has_allowance = False
        hub.links[self.session] = self

    @property
    def has_connected(self) -> bool:
        return self._connections > 0

    def stop_agent(self) -> None:
        self._stopping = True
        self.note("stop")

    def close(self) -> None:
        """From now on its agent is told to stop if it calls."""
        self._hub.links.pop(self.session, None)
        self._hub.peers.pop(self._peer or b"", None)
        self._peer = None
        self._drop_express()
        self._hub.express_pipes_left += self._has_allowance
        self._has_allowance = False
        self.stream.deliver = lambda message, blobs: None

    def on_connected(self, peer: bytes, count: int) -> None:
        if count <= self._connections:
            return
        self._hub.peers.pop(self._peer or b"", None)
        self._hub.peers[peer] = self
        self._peer, self._connections, self.silence = peer, count, 0.0
        self.note("stop" if self._stopping else "connected", count)
        self._recover()

    def consider_express(self, size: int) -> None:
        """A frame has come by CURVE."""
        self._heard += 1
        if size >= _LARGE_FRAME:
            self.offer_express()
        elif self._heard >= _QUICK_RUN:
            self._heard, began, self._counting_since = 0, self._counting_since, time.monotonic()
            if self._counting_since - began < _QUICK_RUN_SECONDS:
                self.offer_express()

    def offer_express(self) -> None:
        if self._express or self.route == TUNNEL or not self._peer or time.monotonic() < self._next_offer:
            return
        if not self._has_allowance:
            if self._hub.express_pipes_left <= 0:
                return
            self._has_allowance = True
            self._hub.express_pipes_left -= 1
        self._next_offer = time.monotonic() + _EXPRESS_RETRY_SECONDS
        key = os.urandom(32)
        with contextlib.suppress(OSError):  # no descriptor or port to spare: CURVE carries on
            offer = self._hub.gate.offer(_EXPRESS_OFFER_SECONDS, lambda found: self._open_express(found, key))
            self.note("express", *offer, key)
            self._held, self._sent_meanwhile = [], 0
            self._loop.call_later(_HOLD_SECONDS, self._release_held)

    def _open_express(self, connection: socket.socket, key: bytes) -> None:
        if self._peer is None or self._express:
            return connection.close()
        self._express = ExpressPipe(
            self._loop, connection, key, self._on_express_frame, self._on_express_broken
        )
        self._next_offer = time.monotonic() + _EXPRESS_OFFER_SECONDS
        self.note("express open")
        self._release_held()

    def _release_held(self) -> None:
        held, self._held = self._held, None
        for frame in held or ():
            self._transmit(*frame)

    def _drop_express(self) -> None:
        self._held = None
        super()._drop_express()

    def _on_express_frame(self, header: bytes, payload: bytes) -> None:
        self.silence = 0.0
        try:
            self.stream.receive_parts(header, payload)
        except ProtocolError as error:
            self.on_fault(str(error))

    def _transmit(self, header: bytes, payload: Bytes) -> None:
        if self._express is None and len(payload) >= _LARGE_FRAME:
            self.offer_express()
            if self._held is not None and self._sent_meanwhile >= _BYTES_MEANWHILE:
                return self._held.append((header, payload))
            self._sent_meanwhile += len(payload)
        super()._transmit(header, payload)

    def _carry(self, frame: bytes) -> None:
        if self._peer is not None:
            self._hub.router.send(self._peer, frame)

    def _on_note(self, note: Message) -> None:
        match note:
            case ("connect", _, int(count)) if self._peer:  # a repeat, after quick reconnections
                self.on_connected(self._peer, count)
            case ("replay",):
                self._recover()
            case ("goodbye", str(why)):
                self._on_goodbye(why)
            case ("warning", int(number)):
                self._hub.pass_on_warning(number)


def own_addresses(interface: str | None) -> list[str]:
    """Where other hosts may find this one. `interface` is a name or an address, and leaves just one."""
    import psutil

    found = [
        (name, entry.address)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if entry.family in (socket.AF_INET, socket.AF_INET6) and "%" not in entry.address
    ]
    if not interface:
        outward = [address for _, address in found if address != "::1" and not address.startswith("127.")]
        return outward or ["127.0.0.1"]
    if chosen := [address for name, address in found if interface in (name, address)]:
        return chosen[:1]
    choices = ", ".join(f"{name} ({address})" for name, address in found)
    raise InputError(f"--interface {interface}: {os.uname().nodename} has only {choices}")
