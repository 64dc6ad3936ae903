"""Which functions and classes a worker can find by name."""

from __future__ import annotations

import sys

from sos_exec.engine.calls.packing import PROGRAM_NAME

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Under `sos-exec run prog.py` every worker imports the program: all but what its main block defines.
main_block_names: set[str] = set()


def is_program() -> bool:
    return PROGRAM_NAME in sys.modules


def belongs_to_program(obj: Any) -> bool:
    return getattr(obj, "__module__", None) in ("__main__", PROGRAM_NAME) and is_importable(obj)


def is_importable(obj: Any) -> bool:
    name = getattr(obj, "__module__", None)
    found: Any = sys.modules.get(name or "")
    if name == "__main__" and (not is_program() or obj.__qualname__.partition(".")[0] in main_block_names):
        return False
    for part in obj.__qualname__.split("."):
        found = getattr(found, part, None)
    return found is obj
