"""The lines of a host file, in our own format or that of SCOOP, Open MPI, MPICH, PBS or Grid Engine."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable
from typing import Any

from sos_exec.core.errors import InputError
from sos_exec.core.units import parse_size
from sos_exec.core.words import did_you_mean
from sos_exec.hosts.host import Host
from sos_exec.hosts.ranges import check_host_count, split_commas
from sos_exec.hosts.word import is_count, parse_count, parse_user, parse_word

LARGEST_FILE = 32_000_000  # a PBS node file has a line for each core
LONGEST_LINE = 100_000

# A setting's name in the file: the field of Host that it sets, and its parser.
_SETTINGS: dict[str, tuple[str, Callable[[str], Any]]] = {
    **dict.fromkeys(("slots", "worker", "workers", "cpu", "cpus", "count", "np"), ("slots", parse_count)),
    **dict.fromkeys(("user", "username"), ("user", parse_user)),
    **dict.fromkeys(("mem", "memory"), ("memory", parse_size)),
    "gpus": ("gpus", lambda text: parse_count(text, "GPUs")),
    "python": ("python", str),
    "prolog": ("prolog", str),
    "workdir": ("workdir", str),
}
_SLOT_LIMITS = ("max", "max_slots", "max-slots")  # Open MPI takes these as the count if there is no other
_MPI_ONLY = ("ifhn", "binding")


def read_lines(path: str) -> list[str]:
    try:
        with open(os.path.expanduser(path), encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read(LARGEST_FILE + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(
            f"cannot read the host file {path[:300]!r}: {reason}. Check the path after @"
        ) from None
    if "\0" in text:
        raise InputError(f"{path}: not plain text (UTF-16, perhaps): save the host file as UTF-8")
    if len(text) > LARGEST_FILE:
        raise InputError(f"{path}: a host file can hold at most {LARGEST_FILE // 10**6} MB")
    return text.split("\n")


def parse_line(line: str) -> list[Host]:
    """Counts and settings belong to the word before them."""
    hosts: list[Host] = []
    for word, extras in _group(_drop_foreign_columns(_split(line))):
        settings = _read_settings(extras)
        if word.startswith("@"):
            raise InputError("a host file cannot include another: give both to -j")
        if row := re.fullmatch(r"([^:,0-9][^:,]*),([0-9]+)", word):  # from a spreadsheet
            raise InputError(f"a comma separates hosts: write {row[1][:40]}:{row[2][:40]}")
        for part in split_commas(word):
            hosts += (_apply(host, settings) for host in parse_word(part))
            check_host_count(len(hosts))
    return hosts


def _split(line: str) -> list[str]:
    if len(line) > LONGEST_LINE:
        raise InputError(f"a line can hold at most {LONGEST_LINE:,} characters: put one host on each")
    if "\x1b" in line:
        raise InputError("it holds terminal colour codes: write the file again without colour")
    if re.match(r"""[^#"']*\b(python|prolog|workdir)=[^\s#"']+#""", line, re.IGNORECASE):
        raise InputError(
            "# would cut this value short: put the value in quotation marks, or a space before #"
        )
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split = True
    lexer.whitespace += "\u00a0\ufeff\f\v"  # pasted from a page, or left by joining two files
    lexer.escape = ""
    words: list[str] = []
    try:
        for word in lexer:
            if words and (
                word.startswith("=") or ("=" not in word and re.fullmatch("[^=]+=", words[-1]))
            ):  # slots = 4
                words[-1] += word
            else:
                words.append(word)
    except ValueError:
        raise InputError("a quotation mark is not closed") from None
    return words


def _drop_foreign_columns(words: list[str]) -> list[str]:
    if len(words) in (3, 4) and is_count(words[1]) and words[2].endswith(f"@{words[0]}"):
        return words[:2]  # Grid Engine: host, slots, queue, binding
    if len(words) == 3 and words[1].isalpha() and is_count(words[2]) and not is_count(words[0]):
        return words[::2]  # SCOOP: host, any label, count
    return words


def _group(words: list[str]) -> list[tuple[str, list[str]]]:
    """Each host word with the `key=value` texts that follow it."""
    groups: list[tuple[str, list[str]]] = []
    for word in words:
        if not groups:
            name, equals, count = word.partition("=")
            if equals and (name.lower() in _SETTINGS or not name):
                raise InputError(f"{name[:40]}= must follow a host on the same line")
            groups.append((name, [f"slots={count}"] if equals else []))
        elif "=" in word:
            groups[-1][1].append(word)
        elif is_count(word) and not re.fullmatch(r"(.*[^:]:)?[0-9]+", groups[-1][0]):
            if len(groups) > 1 and not groups[-2][1] and ":" not in groups[-2][0]:
                raise InputError(
                    f"it is unclear which hosts get {word[:40]} slots: put one host on each line"
                )
            if not any(extra.startswith("slots=") for extra in groups[-1][1]):  # SCOOP reads the first number
                groups[-1][1].insert(0, f"slots={word}")
        elif any(not extra.startswith("slots=") for extra in groups[-1][1]):
            raise InputError(
                f"{word[:40]!r} follows a setting: put a value with spaces in quotation marks, "
                "and the next host on its own line"
            )
        else:
            groups.append((word, []))
    return groups


def _read_settings(extras: list[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    fallback: dict[str, Any] = {}
    for extra in extras:
        key, _, text = extra.partition("=")
        key = key.lower()
        if not text:
            raise InputError(f"{key[:40]}= needs a value")
        if key in _SETTINGS:
            field, parse = _SETTINGS[key]
            if settings.setdefault(field, parse(text)) != parse(text):
                raise InputError(f"{field} is set twice: keep one")
        elif key in _SLOT_LIMITS:
            fallback["slots"] = parse_count(text)
        elif key == "port":
            raise InputError("a port belongs in ~/.ssh/config, as `Port` under this `Host`")
        elif key not in _MPI_ONLY:
            raise InputError(
                f"unknown setting {key[:40]!r}{did_you_mean(key, _SETTINGS)}: "
                "a host takes slots, user, python, prolog, workdir, mem and gpus"
            )
    return fallback | settings


def _apply(host: Host, settings: dict[str, Any]) -> Host:
    for field in ("slots", "user"):
        if field in settings and getattr(host, field) not in (None, settings[field]):
            raise InputError(f"{field} is set twice: keep one")
    return host._replace(**settings)
