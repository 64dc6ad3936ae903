"""Every command that a run has had, by number, in one append-only file that is sealed like the journal.

A command keeps its number when lines around it are edited, so SOS_EXEC_TASK never passes to another command.
"""

from __future__ import annotations

import itertools
import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from zlib import crc32

from sos_exec.runs.records import unseal
from sos_exec.runs.store import Run, private, storing

_NUMBER_AT = 9  # after the checksum


class CommandTable:
    """Memory holds only where each command starts."""

    def __init__(self, run: Run) -> None:
        self.path = os.path.join(run.path, "commands")
        self._starts = array("q", [-1])  # by number, from 1; -1 for one lost to damage
        self._window = (0, b"")
        self._torn = False
        self._read_file()

    def numbers(self) -> array[int]:
        return array("q", (number for number, start in enumerate(self._starts) if start >= 0))

    def get(self, number: int) -> str | None:
        known = 0 < number < len(self._starts) and self._starts[number] >= 0
        return os.fsdecode(self._command(number)) if known else None

    def append(self, commands: Sequence[bytes]) -> range:
        first = len(self._starts)
        bodies = [b"%d\t%b" % pair for pair in enumerate(commands, first)]
        lines = [b"%08x\t%b\n" % (crc32(body), body) for body in bodies]
        if lines:
            with storing(self.path), open(self.path, "ab", opener=private) as file:
                file.write(b"\n" * self._torn)
                self._torn = False
                self._starts.extend(itertools.accumulate(map(len, lines[:-1]), initial=file.tell()))
                file.write(b"".join(lines))
        return range(first, len(self._starts))

    def adopt(self, batches: Iterable[list[bytes]], highest_used: Callable[[], int]) -> array[int]:
        """The numbers of these commands, in order. The nth copy of a command keeps the nth copy's number."""
        order = array("q")
        unmatched: Iterator[int] = iter(self.numbers())
        spare: dict[bytes, list[int]] | None = None
        for batch in batches:
            if spare is None:  # an unedited list needs no index
                for position, command in enumerate(batch):
                    number = next(unmatched, 0)
                    if not number or self._command(number) != command:
                        spare = self._index([number, *unmatched] if number else [])
                        self._starts.extend([-1] * (highest_used() + 1 - len(self._starts)))
                        batch = batch[position:]
                        break
                    order.append(number)
                else:
                    continue
            if not spare:
                order.extend(self.append(batch))
                continue
            kept = [numbers.pop() if (numbers := spare.get(command)) else 0 for command in batch]
            new = iter(self.append([line for line, number in zip(batch, kept, strict=True) if not number]))
            order.extend(number or next(new) for number in kept)
        return order

    def _index(self, numbers: list[int]) -> dict[bytes, list[int]]:
        index: dict[bytes, list[int]] = {}
        for number in numbers:
            index.setdefault(self._command(number), []).append(number)
        for copies in index.values():
            copies.reverse()
        return index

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
                if line.endswith(b"\n") and (record := next(unseal([line[:-1]]))):
                    number = int(record[0])
                    if number > len(starts):
                        starts.extend([-1] * (number - len(starts)))
                    starts[number : number + 1] = array("q", [offset])
                offset += len(line)
        self._torn = not line.endswith(b"\n")
