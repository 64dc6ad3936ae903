"""A few lines at the foot of a terminal that are redrawn in place."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TextIO

_WRAP_OFF, _WRAP_ON = "\x1b[?7l", "\x1b[?7h"  # with wrapping, lines could not be counted


class Screen:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._height = 0

    def size(self) -> tuple[int, int]:
        """Columns and lines."""
        width, height = os.get_terminal_size(self._stream.fileno())
        return width or 80, height or 24

    def in_foreground(self) -> bool:
        try:
            return os.tcgetpgrp(self._stream.fileno()) == os.getpgrp()
        except OSError:  # not our controlling terminal, so no shell is sharing it by job control
            return True

    def draw(self, lines: Sequence[str]) -> None:
        lines = lines[: self.size()[1] - 1]
        body = "".join(f"\x1b[K{line}\n" for line in lines)
        self._write(f"{self._rewind()}{_WRAP_OFF}{body}{_WRAP_ON}\x1b[J")
        self._height = len(lines)

    def clear(self) -> None:
        if self._height and self.in_foreground():
            # In two parts: tmux copies to its scrollback whatever is erased from the top corner down.
            self._write(f"{self._rewind()}\x1b[K\x1b[B\x1b[J\x1b[A")
        self._height = 0

    def _rewind(self) -> str:
        return f"\r\x1b[{self._height}A" if self._height else "\r"

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()
