"""The handle that `Executor.put` returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from sos_exec.engine.source import Stored


class SharedValue:
    """Anywhere in a call's arguments, it arrives as the value. The value is freed when the handle goes."""

    __slots__ = ("definitions", "layout", "needs", "stored")

    def __init__(self, stored: Stored, layout: Any, definitions: Any, needs: Sequence[Stored]) -> None:
        self.stored = stored
        self.layout = layout
        self.definitions = definitions
        self.needs = (stored, *needs)  # the value may itself hold handles

    def __reduce__(self) -> NoReturn:
        raise TypeError("a handle from put() can only be passed to a call on a pool")

    def __repr__(self) -> str:
        return f"<shared value of {self.stored.blob.size:,} bytes>"
