"""SCOOP's constants."""

from __future__ import annotations

from sos_exec.engine.calls import context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def setConst(**values: Any) -> None:
    """Publish each value under its name. Tasks submitted afterwards see it. A name can be set once."""
    for name, value in values.items():
        if not _this_process().set_constant(name, value):
            raise TypeError(f"This constant already exists: {name}.")


def getConst(name: str, timeout: float = 0.1) -> Any:
    """This process's one copy of the value, or None if nobody has set it by the timeout."""
    return _this_process().get_constant(name, timeout)


def _this_process() -> Any:
    if context.runner:
        return context.runner
    from sos_exec.api import origin

    return origin
