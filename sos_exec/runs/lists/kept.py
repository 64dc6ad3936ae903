"""Keeping the output of commands: whole, unmixed, in bounded memory, and without a file for each."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Callable
from zlib import crc32

from sos_exec.core.errors import InputError
from sos_exec.runs.output import PieceReader
from sos_exec.runs.records import NO_OUTPUT, STDERR, STDOUT, Output, Piece
from sos_exec.runs.store import MARKER, Run, storage_error, storing, take_directory

_IN_MEMORY = 1 << 16  # for each stream of each running command
_OWN_FILE = 1 << 20  # larger output stays in the file where it grew, rather than be copied
_SHARED = {STDOUT: "stdout", STDERR: "stderr"}
_SUFFIXES = {STDOUT: "out", STDERR: "err"}
_is_kept = re.compile(r"std(out|err)\.\d+|task(\.\d+){3}\.(out|err)").fullmatch


class _Capture:
    """One stream of a running attempt."""

    __slots__ = ("buffer", "checksum", "file", "size")

    def __init__(self) -> None:
        self.buffer = bytearray()
        self.file: str | None = None
        self.size = 0
        self.checksum = 0


class KeptOutput:
    """Each epoch appends finished output to `stdout.N` and `stderr.N`. Paths of pieces are relative."""

    def __init__(self, directory: str, epoch: int, mode: int, on_open: Callable[[int], object]) -> None:
        """`on_open` is given each descriptor that stays open, and has to close it."""
        self.directory = directory
        self._epoch = epoch
        self._mode = mode
        self._on_open = on_open
        self._captures: dict[int, dict[int, _Capture]] = {}
        self._shared: dict[int, tuple[str, int]] = {}
        self._sizes = {STDOUT: 0, STDERR: 0}
        self._serial = itertools.count(1)

    def log(self, number: int) -> str:
        """The `Task.log` under which readers find what a running command has written."""
        return f"task.{number}.{self._epoch}"

    def add(self, number: int, stream: int, data: bytes) -> None:
        streams = self._captures.setdefault(number, {})
        capture = streams.get(stream) or streams.setdefault(stream, _Capture())
        capture.buffer += data
        capture.size += len(data)
        capture.checksum = crc32(data, capture.checksum)
        if len(capture.buffer) >= _IN_MEMORY:
            self._spill(number, stream, capture)

    def spill(self) -> None:
        """Put what running commands have written where `logs` can see it."""
        for number, streams in self._captures.items():
            for stream, capture in streams.items():
                if capture.buffer:
                    self._spill(number, stream, capture)

    def finish(self, number: int) -> Output:
        """The attempt's stdout and stderr, written by the time this returns."""
        streams = self._captures.pop(number, None)
        if streams is None:
            return NO_OUTPUT
        stdout = self._keep(number, STDOUT, streams.get(STDOUT))
        return stdout, self._keep(number, STDERR, streams.get(STDERR))

    def _keep(self, number: int, stream: int, capture: _Capture | None) -> Piece | None:
        if capture is None or not capture.size:
            return None
        if capture.size >= _OWN_FILE:
            return Piece(self._spill(number, stream, capture), 0, capture.size, capture.checksum)
        try:
            data = capture.buffer
            if capture.file:
                with open(spilled := os.path.join(self.directory, capture.file), "rb") as file:
                    data[:0] = file.read()
            if stream not in self._shared:
                name = f"{_SHARED[stream]}.{self._epoch}"
                self._shared[stream] = name, self._open(name, os.O_EXCL)
                self._on_open(self._shared[stream][1])
            name, fd = self._shared[stream]
            _write_all(fd, data)
            if capture.file:
                os.unlink(spilled)
        except OSError as error:
            raise storage_error(self.directory, error) from error
        self._sizes[stream] += capture.size
        return Piece(name, self._sizes[stream] - capture.size, capture.size, capture.checksum)

    def _spill(self, number: int, stream: int, capture: _Capture) -> str:
        """Opens the file each time: thousands of commands may be running."""
        with storing(self.directory):
            name = capture.file or f"{self.log(number)}.{next(self._serial)}.{_SUFFIXES[stream]}"
            fd = self._open(name, 0 if capture.file else os.O_EXCL)
            capture.file = name
            try:
                _write_all(fd, capture.buffer)
            finally:
                os.close(fd)
        return name

    def _open(self, name: str, flags: int) -> int:
        flags |= os.O_WRONLY | os.O_CREAT | os.O_APPEND
        return os.open(os.path.join(self.directory, name), flags, self._mode)


def _write_all(fd: int, buffer: bytearray) -> None:
    while buffer:
        del buffer[: os.write(fd, buffer)]


class Verifier(PieceReader):
    def intact(self, piece: Piece) -> bool:
        """Whether kept output is still as its record says."""
        checksum = 0
        for block in self.blocks(piece):
            checksum = crc32(block, checksum)
        return checksum == piece.checksum


def take_output_directory(run: Run) -> None:
    """For -o: the directory may hold the user's files, but none by a name that kept output needs."""
    directory = run.output_directory
    names = os.listdir(directory) if os.access(f"{directory}/", os.R_OK) else []
    if MARKER not in names and (taken := next(filter(_is_kept, names), None)):
        raise InputError(f"{directory} already holds {taken}. Move that away, or give -o another directory.")
    take_directory(run, directory)


def drop_output(directory: str) -> None:
    """From a run's own directory."""
    for name in filter(_is_kept, os.listdir(directory)):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(directory, name))
