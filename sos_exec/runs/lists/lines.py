"""From the bytes of a file or a stream to its commands."""

from __future__ import annotations

import codecs
from collections.abc import Iterator

from sos_exec.core.errors import InputError

LONGEST_COMMAND = 131_071  # Linux's limit on one argument, and so on `bash -c`
BLOCK = 1 << 18


class LineReader:
    """Drops a byte order mark, the CR of CRLF, blank lines and comments. All else reaches the shell as is."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lines_read = 0
        self._rest = b""

    def feed(self, data: bytes) -> list[bytes]:
        """The commands that `data` completes. Empty data ends the input."""
        text = self._rest + data
        if b"\0" in data:
            self._refuse(
                text.count(b"\n", 0, text.index(b"\0")),
                "holds a NUL byte, which no command can. If this is UTF-16 text, save it as UTF-8",
            )
        lines = text.replace(b"\r\n", b"\n").split(b"\n")
        if not self._lines_read and (len(lines) > 1 or not data):
            lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
        too_long = max(map(len, lines)) > LONGEST_COMMAND + bool(data and lines[-1].endswith(b"\r"))
        if not self._lines_read and len(lines) == 1 and (too_long or not data) and b"\r" in lines[0].rstrip():
            self._refuse(0, "has lines that end in CR alone. Save it with LF or CRLF line endings")
        if too_long:
            self._refuse(
                next(index for index, line in enumerate(lines) if len(line) > LONGEST_COMMAND),
                f"is longer than the {LONGEST_COMMAND:,} bytes that Linux allows. Put it in a script",
            )
        if data:
            self._rest = lines.pop()
        else:
            lines[-1] = lines[-1].removesuffix(b"\r")
        self._lines_read += len(lines)
        return [line for line in lines if line.lstrip()[:1] not in (b"", b"#")]

    def _refuse(self, index: int, problem: str) -> None:
        raise InputError(f"{self._name}:{self._lines_read + index + 1}: {problem}.")


def read_commands(file: str | int, name: str) -> Iterator[list[bytes]]:
    """Batches of commands, from a path or an open descriptor."""
    reader = LineReader(name)
    try:
        with open(file, "rb", closefd=isinstance(file, str)) as source:
            while block := source.read(BLOCK):
                yield reader.feed(block)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from error
    yield reader.feed(b"")
