"""The `pickler` module, which many programs never need. An import statement would cost each use 1 µs."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_module: Any = None


def load_pickler() -> Any:
    global _module
    if _module is None:
        from sos_exec.engine.calls import pickler

        _module = pickler
    return _module
