"""Every command that a run has had, by number, in one append-only file that is sealed like the journal.

A command keeps its number when lines around it are edited, so SOS_EXEC_TASK never passes to another command.
"""

from __future__ import annotations

import itertools
import os
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from zlib import crc32

from sos_exec.runs.store import Run, private, storing

_SEALED = b"%08x\t%b\n"
_NUMBER_AT = 9  # after the checksum


class CommandTable:
    """Memory holds only where each command starts."""

    def __init__(self, run: Run) -> None:
        self.path = os.path.join(run.path, "commands")
        self._starts = array("q", [-1])  # by number, from 1; -1 for one lost to damage
        self._window = (0, b"")
        self._torn = False
        self._read_file()

    def create(self) -> None:
        """Make the file now, even if a stream has yet to give a command."""
        with storing(self.path):
            os.close(private(self.path, os.O_WRONLY | os.O_CREAT))

    def numbers(self) -> array[int]:
        return array("q", (number for number, start in enumerate(self._starts) if start >= 0))

    def get(self, number: int) -> str | None:
        known = 0 < number < len(self._starts) and self._starts[number] >= 0
        return os.fsdecode(self._command(number)) if known else None

    def append(self, commands: Sequence[bytes]) -> range:
        first = len(self._starts)
        bodies = [b"%d\t%b" % pair for pair in enumerate(commands, first)]
        lines = [_SEALED % (crc32(body), body) for body in bodies]
        if lines:
            with storing(self.path), open(self.path, "ab", opener=private) as file:
                file.write(b"\n" * self._torn)
                self._torn = False
                self._starts.extend(itertools.accumulate(map(len, lines[:-1]), initial=file.tell()))
                file.write(b"".join(lines))
        return range(first, len(self._starts))

    def adopt(self, batches: Iterable[list[bytes]], highest_used: int = 0) -> array[int]:
        """The numbers of these commands, in order. The nth copy of a command keeps the nth copy's number."""
        # The journal may know numbers that damage has taken from this file.
        self._starts.extend([-1] * (highest_used + 1 - len(self._starts)))
        order = array("q")
        earlier = _Matcher(self.numbers(), self._command)
        for batch in batches:
            kept = [earlier.take(command) for command in batch]
            new = [command for command, number in zip(batch, kept, strict=True) if not number]
            added = iter(self.append(new))
            order.extend(number or next(added) for number in kept)
        return order

    def _command(self, number: int) -> bytes:
        """Commands are mostly asked for in order, so one read serves many."""
        offset, window = self._window
        start = self._starts[number] - offset
        end = window.find(b"\n", start) if start >= 0 else -1
        if end < 0:
            with storing(self.path), open(self.path, "rb") as file:
                file.seek(self._starts[number])
                window = file.read(1 << 14) + file.readline()
            self._window = (self._starts[number], window)
            start, end = 0, window.index(b"\n")
        return window[window.index(b"\t", start + _NUMBER_AT) + 1 : end]

    def _read_file(self) -> None:
        if not os.path.exists(self.path):
            return
        starts, offset, line = self._starts, 0, b"\n"
        with open(self.path, "rb") as file:
            for line in file:
                body = line[_NUMBER_AT:-1]
                if body and line == _SEALED % (crc32(body), body):
                    number = int(body.partition(b"\t")[0])
                    if number > len(starts):
                        starts.extend([-1] * (number - len(starts)))
                    if number == len(starts):
                        starts.append(offset)
                offset += len(line)
        self._torn = not line.endswith(b"\n")


class _Matcher:
    """Gives out the number of each earlier command once. A dict of a million commands would take 250 MB."""

    def __init__(self, numbers: array[int], command_of: Callable[[int], bytes]) -> None:
        self._numbers = numbers
        self._command_of = command_of
        self._unedited = 0  # so many have matched in order, and need no index
        self._keys: array[int] | None = None  # sorted: a checksum, then 32 bits of number
        self._taken = array("I")  # at the first key of each checksum: how many of those are given out

    def take(self, command: bytes) -> int:
        """0 if it is new."""
        if self._keys is None:
            if self._unedited == len(self._numbers):
                return 0
            if self._command_of(number := self._numbers[self._unedited]) == command:
                self._unedited += 1
                return number
            rest = self._numbers[self._unedited :]
            self._keys = array("Q", sorted(crc32(self._command_of(number)) << 32 | number for number in rest))
            self._taken = array("I", [0]) * len(rest)
        keys, checksum = self._keys, crc32(command)
        first = bisect_left(keys, checksum << 32)
        if first == len(keys) or keys[first] >> 32 != checksum:
            return 0
        at = free = first + self._taken[first]
        while at < len(keys) and keys[at] >> 32 == checksum:
            if self._command_of(number := keys[at] & 0xFFFFFFFF) == command:
                keys[free : at + 1] = keys[at : at + 1] + keys[free:at]  # differ only if checksums collide
                self._taken[first] += 1
                return number
            at += 1
        return 0
