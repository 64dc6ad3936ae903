"""One host word: `4`, `node1`, `me@node[01-04]:8`, `[::1]:2`."""

from __future__ import annotations

import re

from sos_exec.core.errors import InputError
from sos_exec.hosts.host import Host
from sos_exec.hosts.ranges import expand_ranges

MOST_SLOTS = 10_000  # on one host


def is_count(text: str) -> bool:
    return text.isascii() and text.isdigit()


def parse_count(text: str, what: str = "slots") -> int:
    if not is_count(text):
        raise InputError(f"the number of {what} must be a whole number, not {text[:40]!r}")
    if len(text) > 12 or int(text) > MOST_SLOTS:
        raise InputError(f"a host can have at most {MOST_SLOTS:,} {what}")
    return int(text)


def parse_user(text: str) -> str:
    # No name may start with a dash, which ssh would take for an option.
    if not re.fullmatch(r"\w[\w.@\\$+-]{0,255}", text):
        raise InputError(f"{text[:40]!r} is not a user name")
    return text


def parse_word(word: str) -> list[Host]:
    """A word with no commas outside its brackets."""
    if is_count(word):
        return [Host("localhost", parse_count(word))]
    login, at, place = word.rpartition("@")
    user = parse_user(login) if at else None
    if bracketed := re.fullmatch(r"\[([^\]:]*:[^\]]*)\](?::(.*))?", place):
        names, count = [_ipv6_address(bracketed[1])], bracketed[2]
    elif place.count(":") > 1:
        names, count = [_ipv6_address(place)], None
    else:
        pattern, colon, after = place.partition(":")
        names, count = [_host_name(name) for name in expand_ranges(pattern)], after if colon else None
    slots = None if count is None else parse_count(count)
    return [Host(name, slots, user) for name in names]


def _host_name(name: str) -> str:
    is_numeric = not name.strip("0123456789.")
    if (is_numeric and name.count(".") != 3) or not re.fullmatch(r"\w[\w.+-]*", name, re.ASCII):
        raise InputError("not a host: write N, HOST, HOST:N, USER@HOST:N, HOST[01-04]:N or @FILE")
    return name


def _ipv6_address(text: str) -> str:
    import ipaddress

    try:
        if re.fullmatch(r"[\w:.]+(%[\w.-]+)?", text, re.ASCII):
            return str(ipaddress.IPv6Address(text))
    except ValueError:
        pass
    raise InputError("not a host: write HOST:N, or [ADDRESS]:N for IPv6; a port belongs in ~/.ssh/config")
