"""Users' classes, named by entry point or by import path."""

from __future__ import annotations

import pkgutil
from importlib import metadata
from typing import TypeVar

from sos_exec.core.errors import InputError

Plugin = TypeVar("Plugin")


def plugin_names(group: str) -> list[str]:
    """What installed packages offer in an entry point group, such as "sos_exec.launchers"."""
    return sorted(metadata.entry_points(group=group).names)


def load_plugin(group: str, name: str, base: type[Plugin]) -> type[Plugin]:
    """`name` is an entry point of the group, or `module:Class`."""
    offered = metadata.entry_points(group=group, name=name)
    if not offered and ":" not in name and "." not in name:
        raise InputError(f"no installed package offers '{name}' in {group}; name a class as module:Class")
    try:
        found = offered[name].load() if offered else pkgutil.resolve_name(name)
    except Exception as error:  # the user's module may raise anything
        hint = "; install it, or add its directory to PYTHONPATH" if isinstance(error, ImportError) else ""
        raise InputError(f"'{name}' cannot be loaded: {type(error).__name__}: {error}{hint}") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"'{name}' must be a subclass of {base.__module__}.{base.__name__}")
    return found
