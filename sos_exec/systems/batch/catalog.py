"""The execution systems that the user can name, with their settings checked."""

from __future__ import annotations

import functools
import os
import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from sos_exec.core.errors import InputError
from sos_exec.core.units import parse_duration, parse_walltime
from sos_exec.core.words import did_you_mean
from sos_exec.systems.batch.fields import site_word
from sos_exec.systems.batch.headers import Recipe, is_one_line, load_recipe, recipe_names
from sos_exec.systems.batch.system import Job, System
from sos_exec.systems.config import Config

PLUGIN_GROUP = "sos_exec.systems"
BUILT_IN = {
    "local": "local:Local",
    "slurm": "slurm:Slurm",
    "pbs": "pbs:Pbs",
    "openpbs": "pbs:OpenPbs",
    "torque": "pbs:Torque",
    "lsf": "lsf:Lsf",
    "sge": "sge:Sge",
    "flux": "flux:Flux",
    "sge-drmaa": "drmaa:SgeDrmaa",
    "pbs-drmaa": "drmaa:PbsDrmaa",
    "lsf-drmaa": "drmaa:LsfDrmaa",
    "custom": "custom:Custom",
}
RESERVED = ("auto", "none")  # words of -q
_JOB_DEFAULTS = ("queue", "bank", "reservation", "qos")
_COMMON = ("type", *_JOB_DEFAULTS, "walltime", "max_jobs", "poll", "prolog", "python", "header", "options")
_PATHS = ("python", "library", "root", "envdir", "serverdir")
_FOR_LAUNCHERS = ("mpi", "mpi_args")
_Value = TypeVar("_Value")


class Site(NamedTuple):
    """A system under its name, with everything that shapes its jobs."""

    name: str
    settings: dict[str, Any]  # plain values, enough for `make_system` to make it again in any process
    recipe: Recipe | None
    max_jobs: int
    poll: float
    walltime: float | None

    def complete(self, job: Job) -> Job:
        """The job, with this system's defaults for what it leaves open."""
        defaults: dict[str, Any] = {key: getattr(job, key) or self.settings.get(key) for key in _JOB_DEFAULTS}
        return job._replace(walltime=job.walltime or self.walltime, **defaults)

    def options(self, job: Job, script: str) -> list[str]:
        if self.recipe is None:
            return []
        lines = [*self.recipe.options(job, script, self.settings), *self.settings.get("options", ())]
        # Pasted from a script, a line has the prefix already, and a second would make it a comment.
        return [line.strip().removeprefix(self.recipe.prefix).lstrip() for line in lines]

    def header(self, job: Job, script: str) -> str:
        prefix = self.recipe.prefix if self.recipe else ""
        return "".join(f"{prefix} {option}\n" for option in self.options(job, script))

    @property
    def launcher_settings(self) -> dict[str, Any]:
        return {key: self.settings[key] for key in _FOR_LAUNCHERS if key in self.settings}


def _types() -> list[str]:
    from sos_exec.systems.plugins import plugin_names

    return [*BUILT_IN, *plugin_names(PLUGIN_GROUP)]


def system_class(kind: str) -> type[System]:
    if kind in BUILT_IN:
        found: type[System] = pkgutil.resolve_name(f"{__package__}.{BUILT_IN[kind]}")
        return found
    from sos_exec.systems.plugins import load_plugin

    if ":" not in kind and kind not in (kinds := _types()):
        raise InputError(
            f"there is no type '{kind}'{did_you_mean(kind, kinds)}; use {', '.join(kinds)}, or module:Class"
        )
    return load_plugin(PLUGIN_GROUP, kind, System)


def make_system(settings: dict[str, Any]) -> System:
    return system_class(settings["type"])(settings)


class Catalog:
    def __init__(self, config: Config) -> None:
        self.config = config
        self._sites: dict[str, Site] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.config.systems or name in BUILT_IN or name in self.names()

    def names(self) -> list[str]:
        """The configured systems, then the types that may work with no settings."""
        return list(dict.fromkeys([*self.config.systems, *(kind for kind in _types() if kind != "custom")]))

    def unknown(self, name: str) -> str:
        names = self.names()
        return f"there is no system '{name}'{did_you_mean(name, names)}; the systems are {', '.join(names)}"

    def site(self, name: str) -> Site:
        if name not in self._sites:
            if name not in self:
                raise InputError(self.unknown(name))
            self._sites[name] = self._load(name)
        return self._sites[name]

    def _load(self, name: str) -> Site:
        entry = self.config.systems.get(name, {})
        settings = {"type": name, **{key: value for key, value in entry.items() if value is not None}}

        def mistake(key: str, message: str) -> InputError:
            return InputError(f"{self.config.where('systems', name, key)}: system '{name}': {message}")

        def checked(key: str, read: Callable[[Any], _Value]) -> _Value:
            try:
                return read(settings.get(key))
            except InputError as error:
                raise mistake(key, str(error)) from None

        if name in RESERVED or ":" in name:
            raise mistake(
                "", f"-q could not name it; a name has no colon, and is not {' or '.join(RESERVED)}"
            )
        if entry.get("type") is None and name not in BUILT_IN and name not in _types():
            raise mistake("", f"needs a type: one of {', '.join(BUILT_IN)}")
        kind = checked("type", lambda kind: system_class(str(kind)))
        if isinstance(settings.get("options"), str):
            settings["options"] = [settings["options"]]
        for key, value in settings.items():
            if problem := _wrong_shape(key, value, built_in=settings["type"] in BUILT_IN):
                raise mistake(key, f"'{key}' {problem}")
        for key in _PATHS:
            if isinstance(settings.get(key), str):
                settings[key] = os.path.expanduser(settings[key])
        for key in _JOB_DEFAULTS:
            checked(key, functools.partial(site_word, key))
        if missing := [key for key in kind.required if key not in settings]:
            raise mistake("", f"type {settings['type']} needs {', '.join(missing)}")
        system = checked("", lambda _: kind(settings))
        header = settings.get("header") or system.header_recipe()
        if header and header not in (headers := recipe_names(self.config)):
            raise mistake("header", f"there is no header '{header}'{did_you_mean(header, headers)}")
        recipe = load_recipe(header, self.config) if header else None
        if "options" in settings and not recipe:
            raise mistake("options", "'options' are lines of a header, so name one with `header`")
        keys = [
            *_COMMON,
            *_FOR_LAUNCHERS,
            *kind.required,
            *kind.optional,
            *(recipe.defaults if recipe else ()),
        ]
        for key, value in settings.items():
            if key not in keys:
                hint = did_you_mean(key, keys) or f"; the keys are {', '.join(keys)}"
                raise mistake(key, f"unknown key '{key}'{hint}")
            if recipe and key in recipe.defaults and not is_one_line(value):
                raise mistake(key, f"'{key}' must be one line of text")
        return Site(
            name,
            settings,
            recipe,
            max_jobs=checked("max_jobs", lambda text: _count(text) if text else kind.max_jobs),
            poll=checked("poll", lambda text: _interval(text) if text else kind.poll),
            walltime=checked("walltime", lambda text: parse_walltime(text) or None if text else None),
        )


def _wrong_shape(key: str, value: object, built_in: bool) -> str | None:
    if key == "options":
        is_right = isinstance(value, list) and all(map(is_one_line, value))
        return None if is_right else "must be a list of header lines, such as [--constraint=fast]"
    if key == "mpi_args" or isinstance(value, str) or not (built_in or key in _COMMON):
        return None
    return "must be text; quote it if it starts with { or ["


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text)):
        raise InputError(f"max_jobs must be a whole number from 1, not {text!r}")
    return int(text)


def _interval(text: str) -> float:
    if (seconds := parse_duration(text)) < 0.1:
        raise InputError("poll must be at least 0.1s")
    return seconds
