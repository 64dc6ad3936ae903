"""Recognising this machine, which is never reached by SSH."""

from __future__ import annotations

import functools
import os
import pwd

from sos_exec.hosts.host import Host


def is_local(host: Host) -> bool:
    """True for localhost and for this machine's names and addresses, unless another user is named."""
    return _names_this_machine(host.name.lower().rstrip(".")) and (not host.user or _is_me(host.user))


def _is_me(user: str) -> bool:
    try:
        return pwd.getpwnam(user).pw_uid == os.getuid()
    except KeyError:
        return False


def _names_this_machine(name: str) -> bool:
    own_name = os.uname().nodename.lower()
    short_name = own_name.partition(".")[0]
    if name in ("localhost", "localhost.localdomain", own_name, short_name):
        return True
    if ":" in name or name.replace(".", "").isdigit():
        return _is_own_address(name)
    # node1.a.org need not be node1.b.org. Only such namesakes cost a look-up.
    return name.partition(".")[0] == short_name and _resolves_to_this_machine(name)


def _is_own_address(text: str) -> bool:
    import ipaddress

    try:
        address = ipaddress.ip_address(text.partition("%")[0])
    except ValueError:
        return False
    return address.is_loopback or str(address) in _own_addresses()


@functools.cache
def _own_addresses() -> frozenset[str]:
    import psutil

    interfaces = psutil.net_if_addrs().values()
    return frozenset(entry.address.partition("%")[0] for entries in interfaces for entry in entries)


@functools.cache
def _resolves_to_this_machine(name: str) -> bool:
    import socket

    try:
        return any(_is_own_address(str(entry[4][0])) for entry in socket.getaddrinfo(name, None))
    except (OSError, UnicodeError):
        return False
