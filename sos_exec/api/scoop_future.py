"""What SCOOP's futures do beyond the standard: callbacks run only inside the submitter's own calls."""

from __future__ import annotations

import sys
from collections import deque

from sos_exec.engine.calls.child_future import ChildFuture

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_due: deque[tuple[Callable[[Any], object], Any]] = deque()


def run_due_callbacks() -> None:
    while _due:
        try:
            callback, future = _due.popleft()
            callback(future)
        except Exception:
            sys.excepthook(*sys.exc_info())


class _Callback:
    def __init__(self, function: Callable[[Any], object]) -> None:
        self._function = function

    def put(self, future: Any) -> None:
        _due.append((self._function, future))


class ScoopBehaviour:
    """Goes before a future class among the bases."""

    _result: Any
    _exception: BaseException | None

    def result(self, timeout: float | None = None) -> Any:
        try:
            return super().result(timeout)  # type: ignore[misc]
        finally:
            if _due:
                run_due_callbacks()

    def done(self) -> bool:
        done: bool = super().done()  # type: ignore[misc]
        run_due_callbacks()
        return done

    def add_done_callback(self, fn: Callable[[Any], object]) -> None:
        self.callback.append(fn)
        self.watch(_Callback(fn))  # type: ignore[attr-defined]
        run_due_callbacks()

    @property
    def callback(self) -> list[Callable[[Any], object]]:
        callbacks: list[Callable[[Any], object]] = self.__dict__.setdefault("_callbacks", [])
        return callbacks

    @property
    def resultValue(self) -> Any:
        return self._result

    @property
    def exceptionValue(self) -> BaseException | None:
        return self._exception


class TaskFuture(ScoopBehaviour, ChildFuture):
    pass
