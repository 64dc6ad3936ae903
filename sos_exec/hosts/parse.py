"""From the words of -j to a list of distinct hosts, in the order first named."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from sos_exec.core.errors import InputError
from sos_exec.hosts.host import Host
from sos_exec.hosts.local import is_local
from sos_exec.hosts.ranges import check_host_count, split_commas
from sos_exec.hosts.word import MOST_SLOTS, is_count, parse_word

_MOST_MENTIONS = 500_000  # on distinct lines


def parse_hosts(words: Sequence[str]) -> list[Host]:
    """A word may hold several, between spaces or commas; one that starts with @ is a path as it stands."""
    entries: list[tuple[Host, bool]] = []  # each host, and whether it was typed rather than read from a file
    for word in words:
        for part in _split(word):
            if part.startswith("@"):
                entries += ((host, False) for host in read_hostfile(part[1:]))
            else:
                entries += ((host, True) for host in _parse_typed(part))
            check_host_count(len(entries))
    by_mention = _repeats_a_bare_name(Counter(host for host, typed in entries if typed))
    hosts = _merge(_one_slot_each(host, 1) if typed and by_mention else host for host, typed in entries)
    if not hosts:
        raise InputError("-j names no host: give a number of slots, or hosts such as node1:4")
    if all(host.slots == 0 for host in hosts):
        raise InputError("-j gives no slots, since 0 means none: give some host a count above 0")
    return hosts


def with_absolute_files(words: Sequence[str]) -> list[str]:
    """Words that mean the same in any directory. Each @FILE becomes a word of its own."""
    parts = (
        part
        for word in words
        for part in ([word] if word.startswith("@") else re.split(r"(?<=[,\s])(@[^,\s]+)", word))
    )
    return [
        f"@{os.path.abspath(os.path.expanduser(part[1:]))}" if part.startswith("@") and part != "@" else part
        for part in parts
    ]


def read_hostfile(path: str) -> list[Host]:
    from sos_exec.hosts.hostfile import parse_line, read_lines

    lines = read_lines(path)
    mentions: Counter[Host] = Counter()
    total = 0
    for line, repeats in Counter(lines).items():  # a PBS node file repeats each line once for each core
        try:
            hosts = parse_line(line)
            check_host_count(len(mentions) + len(hosts))
        except InputError as error:
            raise InputError(f"{path}:{lines.index(line) + 1}: {line.strip()[:60]!r}: {error}") from None
        total += len(hosts)
        if total > _MOST_MENTIONS:
            raise InputError(f"{path}: names hosts more than {_MOST_MENTIONS:,} times: write HOST:N instead")
        for host in hosts:
            mentions[host] += repeats
    if not mentions:
        raise InputError(f"{path}: the host file names no host: add lines such as `node1 4`")
    by_mention = _repeats_a_bare_name(mentions)
    try:
        return _merge(
            _one_slot_each(host, count) if by_mention and host.slots is None else _repeated(host, count)
            for host, count in mentions.items()
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _split(word: str) -> list[str]:
    if word.startswith("@"):
        return [word]
    if not is_count(word) and word != "localhost" and os.path.isfile(word):
        raise InputError(
            f"-j {word}: that is a file. To read hosts from it, write -j @{word}; "
            f"for a host of that name, add a comma: -j {word},"
        )
    return [part for piece in word.split() for part in split_commas(piece)]


def _parse_typed(word: str) -> list[Host]:
    try:
        return parse_word(word)
    except InputError as error:
        raise InputError(f"-j {word[:60]!r}: {error}") from None


def _repeats_a_bare_name(mentions: Counter[Host]) -> bool:
    bare: Counter[str] = Counter()
    for host, count in mentions.items():
        if host.slots is None:
            bare[host.name.lower()] += count
    return any(count > 1 for count in bare.values())


def _one_slot_each(host: Host, mentions: int) -> Host:
    return host._replace(slots=mentions) if host.slots is None else host


def _repeated(host: Host, mentions: int) -> Host:
    return host._replace(slots=host.slots * mentions) if host.slots else host


def _merge(hosts: Iterable[Host]) -> list[Host]:
    """This machine is one host under all its names, or its memory and GPUs would count twice."""
    merged: dict[str, Host] = {}
    for host in hosts:
        if is_local(host):
            host = host._replace(user=None)
        key = "localhost" if is_local(host) else host.name.lower()
        merged[key] = host = _combine(merged[key], host) if key in merged else host
        if host.slots and host.slots > MOST_SLOTS:
            raise InputError(f"{host.name}: its counts add up to more than {MOST_SLOTS:,} slots")
    return list(merged.values())


def _combine(first: Host, second: Host) -> Host:
    if (first.slots is None) != (second.slots is None):
        raise InputError(f"{first.name} is named both with and without a count: name it once")
    if first.user != second.user:
        raise InputError(f"{first.name} is named with different users: give it the same one each time")
    settings = {}
    for field in ("python", "prolog", "workdir", "memory", "gpus"):
        earlier, later = getattr(first, field), getattr(second, field)
        if earlier is None:
            settings[field] = later
        elif later not in (None, earlier):
            raise InputError(f"{first.name} has two values for {field}: keep one")
    slots = None if first.slots is None or second.slots is None else first.slots + second.slots
    return first._replace(slots=slots, **settings)
