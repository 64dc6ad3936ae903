"""Starting a line's program without bash, where bash would do nothing else. It is three times as quick."""

from __future__ import annotations

import os

_PLAIN = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./:,+@%=- \t"
_BUILTINS_AND_KEYWORDS = b"""
    . : alias bg bind break builtin caller cd command compgen complete compopt continue declare dirs disown
    echo enable eval exec exit export false fc fg getopts hash help history jobs kill let local logout mapfile
    popd printf pushd pwd read readarray readonly return set shift shopt source suspend test times trap true
    type typeset ulimit umask unalias unset wait
    case coproc do done elif else esac fi for function if in select then time until while
"""
_BASH_WORDS = frozenset(_BUILTINS_AND_KEYWORDS.split())
_BASH_SETTINGS = (b"BASH_ENV", b"SHELLOPTS", b"BASHOPTS", b"EXECIGNORE")


def direct_call(line: bytes, environment: dict[bytes, bytes]) -> tuple[bytes, list[bytes]] | None:
    """The program and its arguments, or None if the line needs bash."""
    words = line.split()
    if not words or line.translate(None, _PLAIN) or not environment.keys().isdisjoint(_BASH_SETTINGS):
        return None
    name = words[0]
    if name in _BASH_WORDS or b"=" in name or b"%" in name:
        return None
    if b"BASH_FUNC_%b%%%%" % name in environment or b"BASH_FUNC_%b()" % name in environment:
        return None
    program = find_program(name, environment)
    return (program, words) if program else None


def find_program(name: bytes, environment: dict[bytes, bytes]) -> bytes | None:
    """Looked up afresh each time, since a task may install one. Gives up where bash has rules of its own."""
    if b"/" in name:
        return name
    for directory in environment.get(b"PATH", b"").split(b":"):
        if not directory.startswith(b"/"):
            return None
        if os.access(path := directory.rstrip(b"/") + b"/" + name, os.X_OK):
            return path
    return None
