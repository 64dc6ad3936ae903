"""From the bytes of a file or a stream to its commands."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator

from sos_exec.core.errors import InputError

LONGEST_COMMAND = 131_071  # Linux's limit on one argument, and so on `bash -c`
BLOCK = 1 << 18
# In a script, such a line acts on those after it: `cd build`, then `rm *`.
_needs_one_shell = re.compile(
    rb"\s*(cd|pushd|export|unset|set|source|\.|module|conda|umask|trap|if|for|while|until|case|function)(\s|$)"
    rb"|\s*\w+(\(\)|=(\"[^\"]*\"|'[^']*'|\$\([^)]*\)|[^\s\"'(])*\s*($|[;#]))|.*\\$"
).match


class LineReader:
    """Drops a byte order mark, the CR of CRLF, blank lines and comments. All else reaches the shell as is."""

    def __init__(self, name: str) -> None:
        self.problem: InputError | None = None  # with the first bad line, which ends the input
        self._name = name
        self._lines_read = 0
        self._rest = b""
        self._is_script = False

    def feed(self, data: bytes) -> list[bytes]:
        """The commands that `data` completes, up to any `problem`. Empty data ends the input."""
        lines = (self._rest + data).replace(b"\r\n", b"\n").split(b"\n")
        self._rest = lines[-1]
        lines[-1] = lines[-1].removesuffix(b"\r")
        if not self._lines_read:
            lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
            self._is_script = lines[0].startswith(b"#!")
        complete = len(lines) - bool(data)
        if self._is_script or not data or b"\0" in data or max(map(len, lines)) > LONGEST_COMMAND:
            for index, line in enumerate(lines):
                if fault := self._fault(line, index < complete, len(lines) == 1):
                    self.problem = InputError(f"{self._name}:{self._lines_read + index + 1}: {fault}.")
                    complete = index
                    break
        self._lines_read += complete
        return [line for line in lines[:complete] if line.lstrip()[:1] not in (b"", b"#")]

    def _fault(self, line: bytes, complete: bool, alone: bool) -> str | None:
        too_long = len(line) > LONGEST_COMMAND
        if b"\0" in line:
            return "holds a NUL byte, which no command can. If this is UTF-16 text, save it as UTF-8"
        if alone and not self._lines_read and (complete or too_long) and b"\r" in line.rstrip():
            return "has lines that end in CR alone. Save it with LF or CRLF line endings"
        if too_long:
            return f"is longer than the {LONGEST_COMMAND:,} bytes that Linux allows. Put it in a script"
        if self._is_script and complete and not line.lstrip().startswith(b"#") and _needs_one_shell(line):
            return (
                "this is a script, but each line of a list runs in a shell of its own, beside the others. "
                "To run it whole, give `bash FILE` as one command. If its lines are independent, "
                "remove the #! line"
            )
        return None


def read_commands(file: str | int, name: str) -> Iterator[list[bytes]]:
    """Batches of commands, from a path or an open descriptor."""
    reader = LineReader(name)
    try:
        with open(file, "rb", closefd=isinstance(file, str)) as source:
            while True:
                commands = reader.feed(block := source.read(BLOCK))
                if reader.problem:
                    raise reader.problem
                yield commands
                if not block:
                    return
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from error
