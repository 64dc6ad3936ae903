"""SOS_EXEC_TASK for calls, which may follow each other faster than a variable can be set."""

from __future__ import annotations

import ctypes
import os

from sos_exec.engine.board import CURSOR
from sos_exec.engine.libc import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from sos_exec.engine.calls.nested import Switcher

_VARIABLE = "SOS_EXEC_TASK"
_PREFIX = b"SOS_EXEC_TASK="


class TaskName:
    """`os.environ` works it out when asked. Child processes read a buffer, since `setenv` leaks."""

    def __init__(self, switcher: Switcher, cells: memoryview) -> None:
        self._switcher, self._cells = switcher, cells
        os.environ[_VARIABLE] = ""
        self.buffer = ctypes.create_string_buffer(_PREFIX, 128)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.buffer))  # libc may read it until the very end
        libc.putenv(self.buffer)
        switcher.on_switch = self._rename
        base, current = type(os.environ), self.current

        def look_up(environ: Any, key: str) -> str:
            value: str = base.__getitem__(environ, key)
            return current() if key == _VARIABLE and not value else value

        os.environ.__class__ = type(base.__name__, (base,), {"__getitem__": look_up})

    def current(self) -> str:
        family = self._switcher.family
        if family is None:
            return "setup"
        label, offset = family.name
        return f"{label}-{(family.ticket if family.used else self._cells[CURSOR]) + offset}"

    def _rename(self) -> None:
        self.buffer.value = _PREFIX + self.current().encode()

    def pattern_for(self, label: str, tiny: bool) -> bytes | None:
        """To fill in and write to `buffer` before each call. Tiny calls are too quick to start processes."""
        if tiny:
            self.buffer.value = _PREFIX + label.encode()
            return None
        return _PREFIX + label.encode() + b"-%d"
