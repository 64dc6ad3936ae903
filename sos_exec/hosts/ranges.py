"""Host lists as Slurm and Flux write them: `node[01-04,09],gpu[1-2]-ib`."""

from __future__ import annotations

import itertools
import re

from sos_exec.core.errors import InputError

MOST_HOSTS = 100_000
LONGEST_NAME = 255


def expand_hostlist(text: str) -> list[str]:
    """Every name, in order, with repeats and zero padding kept."""
    names: list[str] = []
    for pattern in split_commas(text):
        names += expand_ranges(pattern)
        check_host_count(len(names))
    return names


def split_commas(text: str) -> list[str]:
    """Splits at the commas outside brackets, and drops empty parts."""
    return re.findall(r"(?:\[[^\[\]]*\]|[^,])+", text)


def expand_ranges(pattern: str) -> list[str]:
    """One name with any number of bracketed ranges; the last range varies fastest."""
    choices: list[list[str]] = []
    count, length = 1, 0
    for position, piece in enumerate(re.split(r"\[([^\[\]]*)\]", pattern)):
        if position % 2:
            choices.append(_numbers(piece))
        elif "[" in piece or "]" in piece:
            raise InputError("the brackets do not pair up: write a range like node[01-04,09]")
        else:
            choices.append([piece])
        count *= len(choices[-1])
        length += max(map(len, choices[-1]))
        check_host_count(count)
        if length > LONGEST_NAME:
            raise InputError(f"a host name has at most {LONGEST_NAME} characters")
    return ["".join(parts) for parts in itertools.product(*choices)]


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        match = re.fullmatch(r"([0-9]{1,12})(?:-([0-9]{1,12}))?", part)
        if not match:
            raise InputError(f"{part[:40]!r} is not a range of numbers: write it like node[01-04,09]")
        first, last = match[1], match[2] or match[1]
        if int(last) < int(first):
            raise InputError(f"the range {part} runs backwards: write {last}-{first}")
        check_host_count(len(numbers) + int(last) - int(first) + 1)
        numbers += (str(number).zfill(len(first)) for number in range(int(first), int(last) + 1))
    return numbers


def check_host_count(count: int) -> None:
    if count > MOST_HOSTS:
        raise InputError(f"that is more than {MOST_HOSTS:,} hosts: check the ranges")
