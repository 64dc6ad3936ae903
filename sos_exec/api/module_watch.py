"""Noticing that the caller has reloaded a module, as in a notebook, so that the workers can as well."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

_AUTORELOAD = "IPython.extensions.autoreload"


class ModuleWatch:
    def __init__(self) -> None:
        self._specs: dict[str, tuple[Any, float]] = {}
        self._signs: tuple[Any, ...] = ()
        self.reloaded()

    def reloaded(self) -> list[str]:
        """Cheap when nothing has happened: a reload moves its module to the end of sys.modules."""
        try:
            signs = (len(sys.modules), id(_spec_of(next(reversed(sys.modules.values())))), _cell_number())
        except RuntimeError:  # another thread is importing
            signs = (0, 0, 0)
        if signs == self._signs:
            return []
        self._signs, names = signs, []
        for name, module in list(sys.modules.items()):
            if spec := _spec_of(module):
                known, now = self._specs.get(name), (spec, _edited(spec) if signs[2] else 0.0)
                if known and (known[0] is not spec or (known[1] and known[1] != now[1])):
                    names.append(name)
                self._specs[name] = now
        return [name for name in names if name != "__main__"]


def _spec_of(module: Any) -> Any:
    try:
        return object.__getattribute__(module, "__spec__")  # any other access would load a lazy module
    except AttributeError:
        return None


def _cell_number() -> int:
    """%autoreload acts between cells, and may patch an edited module in place."""
    shell = _AUTORELOAD in sys.modules and sys.modules["IPython"].get_ipython()
    return int(shell.execution_count) if shell else 0


def _edited(spec: Any) -> float:
    with contextlib.suppress(AttributeError, OSError, TypeError):
        if not spec.origin.startswith((f"{sys.prefix}/lib", f"{sys.base_prefix}/lib")):
            return os.stat(spec.origin).st_mtime
    return 0.0
