"""Header recipes: how a job's request is spelled for one scheduler."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from sos_exec.core.errors import InputError
from sos_exec.core.words import did_you_mean
from sos_exec.systems.batch.fields import FIELD, job_fields
from sos_exec.systems.batch.system import Job
from sos_exec.systems.config import Config

_KEYS = ("extends", "prefix", "defaults", "lines")
_OPTIONAL_PART = re.compile(r"\(\((.*?)\)\)")


class Recipe(NamedTuple):
    prefix: str
    lines: dict[str, str]  # by a name, so that each can be replaced
    defaults: dict[str, str | None]  # the site's own fields, which a system's settings may set

    def options(self, job: Job, script: str, settings: Mapping[str, Any]) -> list[str]:
        """The header's lines, without their prefix."""
        site = {name: settings.get(name, default) for name, default in self.defaults.items()}
        fields = {**job_fields(job, script), **site}

        def has_values(template: str) -> bool:
            return all(fields[name] is not None for name in FIELD.findall(template))

        lines = (
            _OPTIONAL_PART.sub(lambda part: part[1] if has_values(part[1]) else "", line)
            for line in self.lines.values()
        )
        return [FIELD.sub(lambda field: fields[field[1]] or "", line) for line in lines if has_values(line)]


def load_recipe(name: str, config: Config) -> Recipe:
    """The configuration's entry is laid over the recipe that it `extends`, else the one of its name."""
    return _resolve(name, config, ())


def recipe_names(config: Config) -> list[str]:
    return sorted({*_built_in().headers, *config.headers})


@functools.cache
def _built_in() -> Config:
    config = Config()
    config.read(os.path.join(os.path.dirname(__file__), "headers.yaml"))
    return config


def _resolve(name: str, config: Config, below: tuple[str, ...]) -> Recipe:
    if name in below:
        chain = " > ".join((*below, name))
        raise InputError(
            f"{config.where('headers', below[0])}: headers extend each other in a circle: {chain}"
        )
    layers = [source for source in (_built_in(), config) if name in source.headers]
    recipe = Recipe("", {}, {})
    for source in layers:
        base = source.headers[name].get("extends")
        if base is not None and base != name:
            known = recipe_names(config)
            if base not in known:
                where = source.where("headers", name, "extends")
                raise InputError(f"{where}: there is no header {base!r}{did_you_mean(str(base), known)}")
            recipe = _resolve(base, config, (*below, name))
        recipe = _overlay(recipe, name, source)
    return recipe


def _overlay(recipe: Recipe, name: str, source: Config) -> Recipe:
    entry = source.headers[name]

    def mistake(message: str, *keys: str) -> InputError:
        return InputError(f"{source.where('headers', name, *keys)}: header '{name}': {message}")

    def table(key: str) -> dict[str, str | None]:
        values = entry.get(key) or {}
        if not isinstance(values, dict):
            raise mistake(f"'{key}' must be a mapping, such as `mail: --mail-type=END`", key)
        for label, value in values.items():
            if value is not None and not is_one_line(value):
                raise mistake(
                    f"'{label}' must be one line of text; quote it if it starts with {{", key, label
                )
        return values

    for key in entry:
        if key not in _KEYS:
            raise mistake(f"unknown key '{key}'{did_you_mean(key, _KEYS)}; use {', '.join(_KEYS)}", key)
    prefix = entry.get("prefix", recipe.prefix)
    if not (is_one_line(prefix) and prefix.startswith("#")):
        raise mistake('needs `extends`, or a prefix in quotes such as `prefix: "#SBATCH"`', "prefix")
    defaults = {**recipe.defaults, **table("defaults")}
    known = [*job_fields(Job("any"), "/"), *defaults]
    for label, line in table("lines").items():
        for field in FIELD.findall(line or ""):
            if field not in known:
                hint = did_you_mean(field, known) or "; declare a field of your own under `defaults`"
                raise mistake(f"there is no field {{{field}}}{hint}", "lines", label)
    lines = {label: line for label, line in {**recipe.lines, **table("lines")}.items() if line}
    return Recipe(prefix, lines, defaults)


def is_one_line(value: object) -> bool:
    return isinstance(value, str) and value.isprintable()
