"""Which functions and classes a worker can find by name."""

from __future__ import annotations

import sys
from types import FunctionType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PROGRAM_NAME = "SCOOP_WORKER"  # a program's __name__ in workers; some programs test for it
# Under `sos-exec run prog.py` every worker imports the program: all but what its main block defines.
main_block_names: set[str] = set()


def is_program() -> bool:
    return PROGRAM_NAME in sys.modules


def travels_by_name(obj: Any) -> bool:
    """Not if the user has asked cloudpickle to send its module by value."""
    if not is_importable(obj):
        return False
    registered: set[str] = getattr(sys.modules.get("cloudpickle"), "list_registry_pickle_by_value", set)()
    return not registered or not any(f"{obj.__module__}.".startswith(f"{name}.") for name in registered)


def is_function_by_value(value: Any) -> bool:
    return type(value) is FunctionType and not travels_by_name(value)


def is_importable(obj: Any) -> bool:
    name = getattr(obj, "__module__", None)
    found: Any = sys.modules.get(name or "")
    if name == "__main__" and (not is_program() or obj.__qualname__.partition(".")[0] in main_block_names):
        return False
    for part in obj.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is obj
