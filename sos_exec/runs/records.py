"""The journal's records and their encoding: one checksummed line each.

    CRC32 <tab> "task name" <tab> [the other fields of Task]
    CRC32 <tab>             <tab> {"event": ...}

A task's record says everything about it and the last one counts, so no record depends on another and damage
loses only what it touches. New fields go at the end, with defaults.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from zlib import crc32

STATES = ("pending", "submitted", "running", "completed", "failed", "skipped", "aborted", "unknown")
ACTIVE = ("submitted", "running")
STDOUT, STDERR = 1, 2

to_json = json.JSONEncoder(separators=(",", ":")).encode
_from_json = json.JSONDecoder().raw_decode


class Piece(NamedTuple):
    """Some output: part of a file, or all of it."""

    path: str  # as recorded, relative to the run's output directory; absolute from `History.output`
    offset: int = 0
    size: int | None = None  # None: up to the end, which may still grow
    checksum: int = 0


Output = tuple[Piece | None, Piece | None]  # stdout and stderr
NO_OUTPUT: Output = (None, None)


class Task(NamedTuple):
    """A task as of its latest attempt."""

    name: str
    state: str = "pending"
    step: str = ""  # empty outside workflows
    epoch: int = 0  # which start or resume of the run wrote this; the journal fills it in
    attempts: int = 0
    host: str | None = None
    start: float | None = None
    seconds: float | None = None
    exit_code: int | None = None
    cause: str | None = None  # as in Outcome, once the attempt has ended
    cpu_seconds: float | None = None
    peak_memory: int | None = None
    stdout: Piece | None = None
    stderr: Piece | None = None
    log: str | None = None  # else its output is in LOG.<pid>.out and .err
    pid: int = 0  # 0: the newest such files
    note: str | None = None  # why it waits, failed or was skipped
    system: str | None = None
    job_id: str | None = None
    details: dict[str, Any] | None = None  # the kind of work's own, such as what a step's success rests on
    shares: Sequence[Sequence[Any]] | None = None  # (host, cores) for each host; None is one core on `host`

    @property
    def interrupted(self) -> bool:
        """Its last attempt started, and was stopped by something other than itself."""
        return self.attempts > 0 and self.state != "completed" and self.cause in (None, "killed", "lost")


class Step(NamedTuple):
    """Part of a run's plan. A command list is one step with an empty name."""

    name: str
    names: Sequence[str] = ()  # of its tasks
    numbers: Sequence[Sequence[int]] = ()  # or (first, stop) ranges, where tasks are named by number
    depends: Sequence[str] = ()  # steps
    cores: int = 1  # requested by each task
    memory: int = 0
    gpus: int = 0

    @property
    def size(self) -> int:
        return len(self.names) + sum(stop - first for first, stop in self.numbers)

    def task_names(self) -> Iterator[str]:
        yield from self.names
        for first, stop in self.numbers:
            yield from map(str, range(first, stop))


SINGLE_TASK = Step("", numbers=[(1, 2)])  # the plan of a single command or a program


def seal(key: str, payload: str) -> bytes:
    body = f"{key}\t{payload}".encode()
    return b"%08x\t%b\n" % (crc32(body), body)


def encode_event(event: Mapping[str, Any]) -> bytes:
    return seal("", to_json(event))


_DEFAULTS = Task("")
_PIECES = (Task._fields.index("stdout"), Task._fields.index("stderr"))


def encode_task(task: Task) -> bytes:
    end = len(task)
    while end > 2 and task[end - 1] == _DEFAULTS[end - 1]:
        end -= 1
    return seal(to_json(task.name), to_json(task[1:end]))


def decode_task(name: str, payload: bytes) -> Task:
    return _task(name, _from_json(payload.decode())[0])


def decode_tasks(records: Sequence[tuple[bytes, bytes]]) -> Iterator[Task]:
    """From keys and payloads, parsed in one call."""
    values = iter(json.loads(b"[%b]" % b",".join(itertools.chain.from_iterable(records))))
    return map(_task, values, values)


def _task(name: str, fields: list[Any]) -> Task:
    fields.insert(0, name)
    fields += _DEFAULTS[len(fields) :]
    for position in _PIECES:
        if fields[position]:
            fields[position] = Piece._make(fields[position])
    return Task._make(fields[: len(_DEFAULTS)])


def decode_outputs(payloads: Sequence[bytes]) -> list[Output]:
    """Only the output of many records, several times quicker than `decode_task` on each."""
    out, err = (position - 1 for position in _PIECES)
    return [
        (
            Piece(*row[out]) if len(row) > out and row[out] else None,
            Piece(*row[err]) if len(row) > err and row[err] else None,
        )
        for row in json.loads(b"[%b]" % b",".join(payloads))
    ]


def unseal(lines: Iterable[bytes]) -> Iterator[tuple[bytes, bytes] | None]:
    """The key and payload of each sound record, and None for each stretch of damage."""
    for line in lines:
        body = line[9:]
        if body and line[:9] == b"%08x\t" % crc32(body):
            key, _, payload = body.partition(b"\t")
            yield key, payload
        else:
            yield None
            if b"\0" in line:  # zeros may have taken the line break beside a sound record
                yield from filter(None, unseal(filter(None, line.split(b"\0"))))
