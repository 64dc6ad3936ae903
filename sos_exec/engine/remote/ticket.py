"""What the master hands to a process that it starts on another host. It never appears in arguments."""

from __future__ import annotations

import marshal
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any
    from typing import NamedTuple as Record
else:  # an agent starts without `typing`
    from types import SimpleNamespace as Record

# The start-up script keeps its launcher's streams on these, out of the way of prologs and workers.
STDOUT_FD, STDIN_FD, TICKET_FD = 60, 61, 62
TUNNEL = "tunnel"  # in place of an address
TUNNEL_MARK = b"\nsos-exec-tunnel\n"  # on stdout, after any banner: what follows is not text


class Ticket(Record):
    name: str  # the host's, as the user spells it
    session: bytes
    addresses: list[str]
    port: int
    master_public: bytes
    agent_secret: bytes
    fence: float
    may_tunnel: bool
    scheduled: bool = False  # started by a scheduler's launcher
    warning_signals: tuple[int, ...] = ()
    probing: bool = False  # answers `hosts --check` and runs nothing


def encode_ticket(values: Any) -> str:
    return marshal.dumps(values, 4).hex()


def read_ticket() -> Any:
    for fd in (STDOUT_FD, STDIN_FD):
        os.set_inheritable(fd, False)
    with open(TICKET_FD, "rb") as file:
        return marshal.loads(bytes.fromhex(file.read().decode()))
