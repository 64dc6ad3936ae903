"""Command lists as people save them."""

import random

import pytest

from sos_exec.core.errors import InputError
from sos_exec.runs.lists.lines import LONGEST_COMMAND, LineReader

COMMANDS = [b"echo 'a  b' # note", b"\tprintf '\xe9\\n' ", b"echo \\"]


def read(data, size=1 << 16):
    reader, commands = LineReader("list.txt"), []
    for start in [*range(0, len(data), size), len(data)]:
        commands += reader.feed(data[start : start + size])
        if reader.problem:
            raise InputError(f"{reader.problem} after {commands}")
    return commands


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
@pytest.mark.parametrize(
    "data",
    [
        b"\n".join(COMMANDS),
        b"\r\n".join(COMMANDS) + b"\r\n",
        b"\xef\xbb\xbf" + b"\r\n".join(COMMANDS),
        b"\xef\xbb\xbf# title\n\n \t\n" + b"\n  # comment\n\n".join(COMMANDS) + b"\n\n\n",
    ],
)
def test_the_way_a_file_was_saved_changes_nothing(data, size):
    assert read(data, size) == COMMANDS


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("echo a\n".encode("utf-16"), "list.txt:1: .*UTF-16"),
        (b"true\n\necho \0\n", r"list.txt:3: holds a NUL.* after \[b'true'\]"),
        (b"echo a\recho b\r", "list.txt:1: .*CR alone"),
        (b"true\n" + b"x" * (LONGEST_COMMAND + 1) + b"\n", "list.txt:2: is longer than"),
    ],
    ids=["utf-16", "nul", "cr", "long"],
)
def test_what_cannot_be_a_command_is_refused_with_its_line(data, words):
    with pytest.raises(InputError, match=words):
        read(data)


def test_an_endless_line_is_refused_before_it_ends():
    reader = LineReader("-")
    assert reader.feed(b"x" * 2 * LONGEST_COMMAND) == []
    assert "longer than" in str(reader.problem)


def test_the_longest_line_is_accepted_however_it_ends():
    line = b"x" * LONGEST_COMMAND
    assert read(line + b"\r\n" + line + b"\r", LONGEST_COMMAND + 1) == [line, line]


@pytest.mark.parametrize(
    "line",
    [
        b"cd build || exit",
        b"  export A=1",
        b'A="x y"',
        b"A=$(date +%s) # now",
        b"for f in *",
        b"f() {",
        b"ls \\",
    ],
)
def test_a_script_is_refused_where_a_line_would_act_on_the_next(line):
    assert read(line + b"\nrm *.o\n") == [line, b"rm *.o"]
    for size in (1, 1000):
        with pytest.raises(InputError, match=r"list.txt:2: this is a script"):
            read(b"#!/bin/bash\r\n" + line + b"\r\nrm *.o\r\n", size)


def test_independent_lines_may_follow_a_shebang():
    lines = [b"A=1 ./run", b'A="x y" ./run', b"(cd a && make)", b"settle --export", b"./cd"]
    assert read(b"#!/bin/sh\n# cd \\\n" + b"\n".join(lines)) == lines


def test_how_a_stream_arrives_changes_nothing():
    for seed in range(300):
        rng = random.Random(seed)
        data = b"\n" + b"".join(rng.choices([b"a", b" ", b"#", b"\r", b"\n", b"\r\n", b"\xef\xbb\xbf"], k=30))
        assert read(data, rng.randint(1, 5)) == read(data), seed
