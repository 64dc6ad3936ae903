"""Recipes by name: the user's, then those shipped, then plugins."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Mapping
from typing import Any

from sos_exec.core.errors import InputError
from sos_exec.core.words import did_you_mean
from sos_exec.systems.allocations.common import ask
from sos_exec.systems.config import Config
from sos_exec.systems.mpi.recipe import Recipe
from sos_exec.systems.mpi.template import Malformed, TemplateRecipe, check_keys, text_of

PLUGIN_GROUP = "sos_exec.launchers"
_OTHER_NAMES = {"flux run": "flux"}
_LONGEST_CHAIN = 20


class Catalog:
    def __init__(self, config: Config, environment: Mapping[str, str]) -> None:
        self._config = config
        self._environment = environment
        self._shipped = Config()
        self._shipped.read(os.path.join(os.path.dirname(__file__), "recipes.yaml"))
        self._made: dict[str, Recipe] = {}

    def find(self, name: str, depth: int = 0) -> Recipe:
        if name not in self._made:
            self._made[name] = self._make(name, depth)
        return self._made[name]

    def _make(self, name: str, depth: int) -> Recipe:
        if name not in self._config.launchers:
            built_in = _OTHER_NAMES.get(name.lower(), name.lower())
            if built_in not in self._shipped.launchers:
                return self._plugin(name)
            if built_in != name:
                return self.find(built_in, depth)
        try:
            entry = self._entry(name)
            if "class" in entry:
                check_keys(entry, ("class",))
                return _instantiate(text_of(entry, "class"))
            return self._choose(entry, depth) if "one of" in entry else TemplateRecipe(entry)
        except Malformed as error:
            where = self._config.where("launchers", name, *error.keys)
            raise InputError(f"{where}: launcher '{name}': {error}") from None

    def _entry(self, name: str, depth: int = 0) -> dict[str, Any]:
        """With what it `extends` filled in. A recipe that extends its own name changes the shipped one."""
        entry = dict(self._config.launchers.get(name, self._shipped.launchers.get(name, {})))
        if "extends" not in entry:
            return entry
        parent = text_of(entry, "extends")
        del entry["extends"]
        known = (
            self._shipped.launchers
            if parent == name
            else {**self._shipped.launchers, **self._config.launchers}
        )
        if parent not in known:
            raise Malformed(
                f"there is no launcher '{parent}' to extend{did_you_mean(parent, known)}", "extends"
            )
        if depth > _LONGEST_CHAIN:
            raise Malformed("'extends' leads in a circle", "extends")
        base = known[parent] if parent == name else self._entry(parent, depth + 1)
        if "class" in base or ("one of" in base and entry.keys() - {"program", "one of"}):
            better = f"; extend {' or '.join(base['one of'])}" if "one of" in base else "; subclass it"
            raise Malformed(f"'{parent}' has no words of its own to add to{better}", "extends")
        for key in base.keys() & entry.keys():
            if isinstance(base[key], dict) and isinstance(entry[key], dict):
                entry[key] = {**base[key], **entry[key]}
            elif isinstance(base[key], list) and isinstance(entry[key], list):
                entry[key] = [*base[key], *entry[key]]
        return {**base, **entry}

    def _choose(self, entry: dict[str, Any], depth: int) -> Recipe:
        check_keys(entry, ("program", "one of"))
        program, names = text_of(entry, "program"), entry["one of"]
        if not (names and isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise Malformed("'one of' must be a list of launchers' names", "one of")
        if depth > _LONGEST_CHAIN:
            raise InputError(f"{self._config.where('launchers')}: 'one of' leads in a circle")
        candidates = [self.find(name, depth + 1) for name in names]
        said = ask(self._environment, program, "--version") or ""
        recognised = (
            recipe
            for recipe in candidates
            if isinstance(recipe, TemplateRecipe) and recipe.version and re.search(recipe.version, said)
        )
        chosen = copy.copy(next(recognised, candidates[0]))
        chosen.program = program
        return chosen

    def _plugin(self, name: str) -> Recipe:
        from sos_exec.systems.plugins import plugin_names

        plugins = plugin_names(PLUGIN_GROUP)
        if name not in plugins and ":" not in name:
            known = sorted({*self._shipped.launchers, *self._config.launchers, *plugins})
            hint = did_you_mean(name, known) or f"; there are {', '.join(known)}"
            raise InputError(f"there is no launcher recipe '{name}'{hint}")
        return _instantiate(name)


def _instantiate(name: str) -> Recipe:
    from sos_exec.systems.plugins import load_plugin

    try:
        return load_plugin(PLUGIN_GROUP, name, Recipe)()
    except InputError as error:
        raise Malformed(str(error), "class") from None
