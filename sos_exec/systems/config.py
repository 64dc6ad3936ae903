"""The user's configuration: `$SOS_EXEC_HOME/config.yaml`, then the file given by -c.

Only its outline is checked here. Each entry is checked by the code that uses it.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from sos_exec.core.errors import InputError

if TYPE_CHECKING:
    from sos_exec.workflow.document import Node

Entries = dict[str, dict[str, Any]]  # by name, in the order written; scalars are text as typed, or None

_SECTIONS = {  # with an example of an entry
    "systems": "{type: slurm}",
    "dispatch": "{system: slurm, queue: long}",
    "headers": "{extends: slurm}",
    "launchers": "{KEY: VALUE}",
}


class Config:
    def __init__(self) -> None:
        self.systems: Entries = {}
        self.dispatch: Entries = {}
        self.headers: Entries = {}  # job header recipes
        self.launchers: Entries = {}  # MPI launcher recipes
        self.dispatcher: str | None = None
        self.files: list[str] = []  # those that were read
        self._places: dict[tuple[str, ...], str] = {}

    def where(self, *keys: str) -> str:
        """`file:line` of a key, such as ("systems", "big", "bank"), or of the nearest above it."""
        while keys and keys not in self._places:
            keys = keys[:-1]
        return self._places.get(keys, "the configuration")

    def read(self, path: str) -> None:
        """Lays a file over what is here. A system is changed key by key; other entries are replaced."""
        from sos_exec.workflow.document import Table, Text, parse_document, plain, read_text
        from sos_exec.workflow.problems import Problems, suggestion

        problems = Problems(path)
        document = parse_document(read_text(path), problems)

        def mapping(node: Node, what: str, example: str) -> Table:
            if isinstance(node, Table):
                return node
            if not (isinstance(node, Text) and node.is_null):
                problems.error(node.line, f"{what} must be a mapping, such as '{example}'")
            return Table()

        top = mapping(document, "the configuration", "systems: {big: {type: slurm}}")
        for key, node in top.items():
            if key in _SECTIONS:
                example = _SECTIONS[key]
                entries = {
                    str(name): plain(mapping(entry, f"'{name}'", f"{name}: {example}"))
                    for name, entry in mapping(node, f"'{key}'", f"{key}: {{NAME: {example}}}").items()
                }
                self._merge(key, entries)
            elif key == "dispatcher" and isinstance(node, Text):
                self.dispatcher = plain(node)
            elif key == "dispatcher":
                problems.error(node.line, "'dispatcher' must be a plugin's name, or 'module:Class'")
            else:
                known = (*_SECTIONS, "dispatcher")
                hint = suggestion(key, known) or f"; the keys are {', '.join(known)}"
                problems.error(top.line_of(key), f"unknown key '{key}'{hint}")
        problems.raise_errors()
        self._note_places(path, top, ())
        self.files.append(path)

    def _merge(self, section: str, entries: Entries) -> None:
        earlier: Entries = getattr(self, section)
        if section == "systems":
            for name, entry in entries.items():
                if entry.get("type") in (None, earlier.get(name, {}).get("type")):
                    entries[name] = {**earlier.get(name, {}), **entry}
        # The later file's entries come first, since the first dispatch pattern that matches wins.
        kept = {name: entry for name, entry in earlier.items() if name not in entries}
        setattr(self, section, {**entries, **kept})

    def _note_places(self, path: str, node: Node, keys: tuple[str, ...]) -> None:
        if isinstance(node, dict):
            for key, value in node.items():
                self._places[(*keys, str(key))] = f"{path}:{getattr(key, 'line', node.line)}"
                self._note_places(path, value, (*keys, str(key)))


def home_directory() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get("SOS_EXEC_HOME") or "~/.sos-exec"))


def load_config(extra_file: str | None = None) -> Config:
    config = Config()
    own, misnamed = (os.path.join(home_directory(), name) for name in ("config.yaml", "config.yml"))
    if os.path.lexists(own):
        config.read(own)
    elif os.path.exists(misnamed):
        raise InputError(f"{misnamed}: is not read under that name; rename it to config.yaml")
    if extra_file is not None:
        config.read(extra_file)
    return config
