"""Command lists as people save them."""

import random

import pytest

from sos_exec.core.errors import InputError
from sos_exec.runs.lists.lines import LONGEST_COMMAND, LineReader

COMMANDS = [b"echo 'a  b' # note", b"\tprintf '\xe9\\n' ", b"echo \\"]


def read(data, size=1 << 16):
    reader = LineReader("list.txt")
    pieces = [data[start : start + size] for start in range(0, len(data), size)]
    return [command for piece in [*pieces, b""] for command in reader.feed(piece)]


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
@pytest.mark.parametrize(
    "data",
    [
        b"\n".join(COMMANDS),
        b"\r\n".join(COMMANDS) + b"\r\n",
        b"\xef\xbb\xbf" + b"\r\n".join(COMMANDS),
        b"\xef\xbb\xbf#!/bin/sh\n\n \t\n" + b"\n  # comment\n\n".join(COMMANDS) + b"\n\n\n",
    ],
)
def test_the_way_a_file_was_saved_changes_nothing(data, size):
    assert read(data, size) == COMMANDS


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("echo a\n".encode("utf-16"), "list.txt:1: .*UTF-16"),
        (b"true\n\necho \0\n", "list.txt:3: holds a NUL"),
        (b"echo a\recho b\r", "list.txt:1: .*CR alone"),
        (b"true\n" + b"x" * (LONGEST_COMMAND + 1) + b"\n", "list.txt:2: is longer than"),
    ],
    ids=["utf-16", "nul", "cr", "long"],
)
def test_what_cannot_be_a_command_is_refused_with_its_line(data, words):
    with pytest.raises(InputError, match=words):
        read(data)


def test_an_endless_line_is_refused_before_it_ends():
    with pytest.raises(InputError, match="longer than"):
        LineReader("-").feed(b"x" * 2 * LONGEST_COMMAND)


def test_how_a_stream_arrives_changes_nothing():
    for seed in range(300):
        rng = random.Random(seed)
        data = b"\n" + b"".join(rng.choices([b"a", b" ", b"#", b"\r", b"\n", b"\r\n", b"\xef\xbb\xbf"], k=30))
        assert read(data, rng.randint(1, 5)) == read(data), seed
