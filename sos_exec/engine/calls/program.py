"""A Python program as a module, in the master and in every worker, and its local modules."""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import importlib.util
import linecache
import os
import sys
import types
from collections.abc import Sequence

from sos_exec.engine.calls import naming
from sos_exec.engine.calls.naming import PROGRAM_NAME

Modules = dict[str, tuple[str, bytes, bool]]  # by name: its path, its source, and whether it is a package


def new_main_module(name: str, path: str) -> types.ModuleType:
    """Under both names, so that what one process pickles by name another can find."""
    module = sys.modules["__main__"] = sys.modules[PROGRAM_NAME] = types.ModuleType(name)
    module.__file__ = path
    return module


def execute(module: types.ModuleType, path: str, source: bytes) -> None:
    code = compile(source, path, "exec", dont_inherit=True)
    # Tracebacks show the text that ran, although the file may be elsewhere or edited since.
    linecache.cache[path] = (len(source), None, importlib.util.decode_source(source).splitlines(True), path)
    exec(code, vars(module))


def import_program(path: str, source: bytes, main_block_names: Sequence[str], modules: Modules) -> None:
    naming.main_block_names.update(main_block_names)
    sys.meta_path.insert(0, _SentModules(modules))
    execute(new_main_module(PROGRAM_NAME, path), path, source)


class _SentModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Serves a module unless this host has the very same file."""

    def __init__(self, modules: Modules) -> None:
        self._modules = modules

    def find_spec(
        self, name: str, path: object, target: object = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in self._modules or _is_here(*self._modules[name][:2]):
            return None
        origin, _, is_package = self._modules[name]
        locations = [os.path.dirname(origin)] if is_package else None
        return importlib.util.spec_from_file_location(
            name, origin, loader=self, submodule_search_locations=locations
        )

    def exec_module(self, module: types.ModuleType) -> None:
        execute(module, *self._modules[module.__name__][:2])


def _is_here(path: str, source: bytes) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read() == source
    except OSError:
        return False
