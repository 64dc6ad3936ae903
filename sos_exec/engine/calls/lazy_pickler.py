"""The `pickler` module, which many programs never need. An import statement would cost each use 1 µs."""

from __future__ import annotations

__all__ = ["pickling"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sos_exec.engine.calls import pickler as pickling
else:

    class _Unloaded:
        def __getattr__(self, name: str) -> object:
            from sos_exec.engine.calls import pickler

            setattr(self, name, value := getattr(pickler, name))
            return value

    pickling = _Unloaded()
