"""The last record of each task, still encoded: a million have to be quick to count and small to hold."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from itertools import compress

from sos_exec.runs.records import Step, to_json

# What can be told of a task without decoding its record.
UNRECORDED, COMPLETED, UNFINISHED = range(3)
_COMPLETED = b'["completed"'
_is_number = re.compile("0|[1-9][0-9]{0,17}").fullmatch


class LatestRecords:
    """A list's numbers are dense, so with `numbered` they index its records, and no key is kept for each."""

    def __init__(self, numbered: bool) -> None:
        self._numbered = numbered
        self._by_key: dict[bytes, bytes] = {}
        self._by_number: list[bytes | None] = []
        self._marks = bytearray()  # by number

    def __bool__(self) -> bool:
        return bool(self._by_key or self._by_number)

    def put(self, key: bytes, payload: bytes) -> None:
        if not (self._numbered and (digits := key[1:-1]).isdigit()):
            self._by_key[key] = payload
            return
        number = int(digits)
        if number >= len(self._marks):
            more = number + 1024 - len(self._marks)
            self._by_number += [None] * more
            self._marks += bytes(more)
        self._by_number[number] = payload
        self._marks[number] = COMPLETED if payload.startswith(_COMPLETED) else UNFINISHED

    def get(self, name: str) -> bytes | None:
        if self._numbered and _is_number(name):
            return self._by_number[number] if (number := int(name)) < len(self._marks) else None
        return self._by_key.get(to_json(name).encode())

    def unfinished(self, name: str) -> bytes | None:
        payload = self.get(name)
        return payload if _mark(payload) == UNFINISHED else None

    def successes(self, numbers: Iterable[int]) -> list[bytes | None]:
        """The records of these tasks, or None for each that has not completed."""
        marks, records, known = self._marks, self._by_number, len(self._marks)
        return [
            records[number] if number < known and marks[number] == COMPLETED else None for number in numbers
        ]

    def marks(self, step: Step) -> bytes:
        """One for each of its tasks, in order."""
        marks = bytes(_mark(self.get(name)) for name in step.names)
        return marks + b"".join(
            self._marks[first:stop].ljust(stop - first, b"\0") for first, stop in step.numbers
        )

    def names(self, marks: Iterable[int] = (COMPLETED, UNFINISHED)) -> Iterator[str]:
        """Of the recorded tasks with one of these marks, planned or not."""
        wanted = set(marks)
        yield from (json.loads(key) for key, payload in self._by_key.items() if _mark(payload) in wanted)
        yield from map(str, compress(range(len(self._marks)), chosen(self._marks, wanted)))

    def highest_number(self) -> int:
        return max(0, len(self._marks.rstrip(b"\0")) - 1)


def chosen(marks: bytes | bytearray, wanted: Iterable[int]) -> bytes:
    """Selectors for `compress`, ending at the last one that is true."""
    table = bytearray(256)
    for mark in wanted:
        table[mark] = 1
    return bytes(marks.translate(table).rstrip(b"\0"))


def _mark(payload: bytes | None) -> int:
    return UNRECORDED if payload is None else COMPLETED if payload.startswith(_COMPLETED) else UNFINISHED
