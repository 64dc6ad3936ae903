"""`ssh HOST COMMAND` by paramiko, for machines that have no ssh. It reads the same files."""

from __future__ import annotations

import contextlib
import getpass
import glob
import logging
import os
import re
import shlex
import socket
import sys
from collections.abc import Callable, Iterator
from typing import Any

import paramiko

from sos_exec.engine.remote.frames import CHUNK, in_background, write_all

_USER_CONFIG, _SITE_CONFIG = "~/.ssh/config", "/etc/ssh/ssh_config"
_KNOWN_HOSTS = {
    "userknownhostsfile": "~/.ssh/known_hosts ~/.ssh/known_hosts2",
    "globalknownhostsfile": "/etc/ssh/ssh_known_hosts /etc/ssh/ssh_known_hosts2",
}
_INCLUDE = re.compile(r"\s*include[\s=]+(.*)", re.IGNORECASE)
_SECTION = re.compile(r"\s*(host|match)[\s=]", re.IGNORECASE)
_DEEPEST = 16  # of includes, as in OpenSSH, and of jump hosts


class Refusal(Exception):
    """In OpenSSH's words, so that one diagnosis serves both."""


def read_config() -> paramiko.SSHConfig:
    """The user's file, then the site's: the first value found wins."""
    lines: list[str] = []
    for path in map(os.path.expanduser, (_USER_CONFIG, _SITE_CONFIG)):
        lines += ["Host *", *_config_lines(path, os.path.dirname(path), "Host *", _DEEPEST)]
    return paramiko.SSHConfig.from_text("\n".join(lines))


def _config_lines(path: str, base: str, section: str, depth: int) -> Iterator[str]:
    """paramiko does not follow Include."""
    if not depth:
        raise Refusal(f"{path}: too many nested Include lines")
    for line in _lines(path):
        if include := _INCLUDE.match(line):
            for pattern in shlex.split(include[1], comments=True):
                for found in sorted(glob.glob(os.path.join(base, os.path.expanduser(pattern)))):
                    yield from _config_lines(found, base, section, depth - 1)
                    yield section
        else:
            section = line if _SECTION.match(line) else section
            yield line


def _lines(path: str) -> list[str]:
    try:
        with open(path, errors="replace") as file:
            return file.read().splitlines()
    except OSError:
        return []


def connect(
    config: paramiko.SSHConfig, name: str, user: str, patience: float, port: str = "", depth: int = _DEEPEST
) -> paramiko.Transport:
    options: dict[str, Any] = config.lookup(name)
    address = options["hostname"], int(port or options.get("port", 22))
    jumps = [] if options.get("proxyjump", "none").lower() == "none" else options["proxyjump"].split(",")
    if jumps and not depth:
        raise Refusal(f"{name}: ProxyJump goes round in a circle")
    way = None
    for jump in jumps:
        jump_user, _, place = jump.removeprefix("ssh://").rpartition("@")
        jump_name, jump_port = re.fullmatch(r"\[?(.+?)\]?(?::(\d+))?", place).groups("")  # type: ignore[union-attr]
        if way is None:
            way = connect(config, jump_name, jump_user, patience, jump_port, depth - 1)
        else:
            hop: dict[str, Any] = config.lookup(jump_name)
            hop_address = hop["hostname"], int(jump_port or hop.get("port", 22))
            way = _log_in(_dial(hop, hop_address, way, patience), hop, hop_address, jump_user, patience)
    return _log_in(_dial(options, address, way, patience), options, address, user, patience)


def _dial(
    options: dict[str, Any], address: tuple[str, int], way: paramiko.Transport | None, patience: float
) -> Any:
    if way is not None:
        return way.open_channel("direct-tcpip", address, ("", 0), timeout=patience)
    if options.get("proxycommand"):
        return paramiko.ProxyCommand(shlex.join(["sh", "-c", "exec " + options["proxycommand"]]))
    try:
        connection = socket.create_connection(address, patience)
    except socket.gaierror as error:
        raise Refusal(f"Could not resolve hostname {address[0]}: {error.strerror}") from None
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # paramiko's keep-alives expect no answer, so let TCP notice a dead host.
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(patience * 3000))
    return connection


def _log_in(
    connection: Any, options: dict[str, Any], address: tuple[str, int], user: str, patience: float
) -> paramiko.Transport:
    client = paramiko.SSHClient()
    revoked = _load_known_hosts(client, options)
    client.set_missing_host_key_policy(_NewHostPolicy(options, revoked))
    user = user or options.get("user") or getpass.getuser()
    identities = [path for path in options.get("identityfile", ()) if os.path.exists(path)]
    key_name, key_port = (options["hostkeyalias"], 22) if "hostkeyalias" in options else address
    try:
        client.connect(
            key_name,
            key_port,
            username=user,
            sock=connection,
            key_filename=identities,
            look_for_keys="identityfile" not in options,
            allow_agent=options.get("identitiesonly", "no").lower() != "yes",
            banner_timeout=patience,
        )
    except paramiko.BadHostKeyException:
        raise Refusal(f"REMOTE HOST IDENTIFICATION HAS CHANGED for {address[0]}") from None
    except paramiko.SSHException as error:
        transport = client.get_transport()
        if transport is None or not transport.initial_kex_done:
            raise
        raise Refusal(f"{user}@{address[0]}: Permission denied ({error})") from None
    transport = client.get_transport()
    assert transport is not None
    transport.set_keepalive(int(patience))
    _clients.append(client)
    return transport


_clients: list[paramiko.SSHClient] = []  # kept for as long as their transports are used


def _known_hosts_files(options: dict[str, Any]) -> list[str]:
    values = (options.get(option, default) for option, default in _KNOWN_HOSTS.items())
    return [os.path.expanduser(path) for value in values for path in shlex.split(value) if path != "none"]


def _load_known_hosts(client: paramiko.SSHClient, options: dict[str, Any]) -> set[str]:
    """Returns the revoked keys. paramiko would stop at a marker, and knows no certificate authorities."""
    entries = [line.split() for path in _known_hosts_files(options) for line in _lines(path)]
    revoked = {words[3] for words in entries if len(words) > 3 and words[0] == "@revoked"}
    for words in entries:
        if len(words) > 2 and words[0][0] not in "#@" and words[2] not in revoked:
            with contextlib.suppress(paramiko.SSHException, paramiko.hostkeys.InvalidHostKey, ValueError):
                if entry := paramiko.hostkeys.HostKeyEntry.from_line(" ".join(words)):
                    client.get_host_keys()._entries.append(entry)  # type: ignore[attr-defined]  # `add` is quadratic
    return revoked


class _NewHostPolicy(paramiko.MissingHostKeyPolicy):
    def __init__(self, options: dict[str, Any], revoked: set[str]) -> None:
        self._options, self._revoked = options, revoked

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        lenient = self._options.get("stricthostkeychecking", "").lower() in ("no", "off", "accept-new")
        if not lenient or key.get_base64() in self._revoked:
            raise Refusal(f"Host key verification failed: {hostname} offered {key.fingerprint}")
        with (
            contextlib.suppress(OSError, IndexError),
            open(_known_hosts_files(self._options)[0], "a") as file,
        ):
            file.write(f"{hostname} {key.get_name()} {key.get_base64()}\n")


def _relay(channel: paramiko.Channel) -> int:
    def send_input() -> None:
        with contextlib.suppress(OSError):
            while data := os.read(0, CHUNK):
                channel.sendall(data)
        with contextlib.suppress(OSError, EOFError):
            channel.shutdown_write()

    def copy(receive: Callable[[int], bytes], fd: int) -> None:
        while data := receive(CHUNK):
            with contextlib.suppress(OSError):  # nobody reads it, but the other stream may still matter
                write_all(fd, data)

    in_background(send_input)
    errors = in_background(copy, channel.recv_stderr, 2)
    copy(channel.recv, 1)
    errors.join()
    return channel.recv_exit_status() & 255


def _learn_standard_curve_name() -> None:
    """paramiko knows curve25519-sha256 (RFC 8731) only by its older name, which a server need not offer."""
    transport: Any = paramiko.Transport
    name, older = "curve25519-sha256", "curve25519-sha256@libssh.org"
    if name not in transport._kex_info and older in transport._kex_info:
        transport._kex_info[name] = transport._kex_info[older]
        transport._preferred_kex = (name, *transport._preferred_kex)


def main() -> None:
    name, user, patience, command = sys.argv[1:]
    _learn_standard_curve_name()
    logging.getLogger("paramiko").addHandler(logging.NullHandler())
    try:
        channel = connect(read_config(), name, user, float(patience)).open_session(timeout=float(patience))
        channel.exec_command(command)
        status = _relay(channel)
    except (Refusal, paramiko.SSHException, OSError, EOFError, ValueError) as error:
        print(f"paramiko: {name}: {error or 'the connection closed'}", file=sys.stderr, flush=True)
        status = 255
    os._exit(status)
