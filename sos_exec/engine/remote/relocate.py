"""Moving a command to the first host, which is the master."""

from __future__ import annotations

import marshal
import os
from collections.abc import Sequence

from sos_exec.engine.settings import Settings
from sos_exec.hosts.host import Host

HOSTS_VARIABLE = "SOS_EXEC_MOVED_HOSTS"
receipts: int | None = None  # in a command that has been moved here: a socket to the process above it


def relocate(hosts: Sequence[Host], argv: Sequence[str], settings: Settings, with_input: bool) -> int:
    """Run `sos-exec ARGV` on the first host, relaying streams and signals, and return its exit status.

    Relaying stdin consumes it, read or not: without `with_input` it is left for a `while read` loop.
    For the main thread. Raises HostError if the host cannot be reached, or is lost.
    """
    from sos_exec.engine.remote.relay import Relay

    return Relay(hosts, argv, settings).run(with_input)


def moved_hosts() -> list[Host] | None:
    """In a command that has been moved here, the hosts as they were read where it was typed. Ask once."""
    text = os.environ.pop(HOSTS_VARIABLE, None)
    return None if text is None else [Host._make(values) for values in marshal.loads(bytes.fromhex(text))]


def output_has_arrived() -> bool:
    """Wait until all that this command has printed is out where it was typed. False if it never will be."""
    try:
        return receipts is None or (os.write(receipts, b"?") == 1 and os.read(receipts, 1) == b"1")
    except OSError:
        return False
