"""Choosing a system and a queue for a job. Plugins subclass `Dispatcher`."""

from __future__ import annotations

import fnmatch
from typing import NamedTuple

from sos_exec.core.errors import InputError
from sos_exec.core.words import did_you_mean
from sos_exec.systems.batch.catalog import Catalog
from sos_exec.systems.batch.system import Job

PLUGIN_GROUP = "sos_exec.dispatchers"
AUTO, POOL, DEFAULT = "auto", "none", "DEFAULT"


class Route(NamedTuple):
    system: str  # a configured name, a type, or "none" for the pool
    queue: str | None = None  # None leaves it to the step, the system or the site

    def __str__(self) -> str:
        return f"{self.system}:{self.queue}" if self.queue else self.system


class Dispatcher:
    def choose(self, job: Job) -> Route | None:
        """Where the job should go. None leaves that to the dispatch table."""
        raise NotImplementedError


def parse_route(word: str, catalog: Catalog, where: str = "-q") -> Route:
    """`SYSTEM` or `SYSTEM:QUEUE`."""
    system, _, queue = word.partition(":")
    if system not in catalog:
        raise InputError(f"{where} {word}: {catalog.unknown(system)}. A queue is written SYSTEM:QUEUE.")
    return Route(system, queue or None)


class Dispatch:
    """What `-q auto` means: the user's dispatcher first, then the table."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._config = config = catalog.config
        self._table = {pattern: self._read_entry(pattern) for pattern in config.dispatch}
        self._dispatcher = self._load_dispatcher(config.dispatcher) if config.dispatcher else None

    def choose(self, job: Job) -> Route:
        if route := self._ask_dispatcher(job) or self._look_up(job.name):
            return route
        if self._table:
            where = self._config.where("dispatch")
            raise InputError(f"{where}: no entry matches '{job.name}'; add one, or one for {DEFAULT}")
        raise InputError(
            f"nothing says where '{job.name}' should run. Give -q SYSTEM or -q SYSTEM:QUEUE, or add a "
            f"dispatch table to the configuration. The systems are {', '.join(self._catalog.names())}."
        )

    def _look_up(self, name: str) -> Route | None:
        matches = (route for pattern, route in self._table.items() if fnmatch.fnmatchcase(name, pattern))
        return self._table.get(name) or next(matches, None) or self._table.get(DEFAULT)

    def _read_entry(self, pattern: str) -> Route:
        entry = self._config.dispatch[pattern]

        def mistake(key: str, message: str) -> InputError:
            return InputError(
                f"{self._config.where('dispatch', pattern, key)}: dispatch '{pattern}': {message}"
            )

        for key, value in entry.items():
            if key not in Route._fields:
                raise mistake(
                    key, f"unknown key '{key}'{did_you_mean(key, Route._fields)}; use system and queue"
                )
            if not isinstance(value, str | None):
                raise mistake(key, f"'{key}' must be one name")
        system = entry.get("system")
        if system is None:
            raise mistake("system", f"needs a system, or `system: {POOL}` for the pool")
        if system != POOL and system not in self._catalog:
            raise mistake("system", self._catalog.unknown(system))
        return Route(system, entry.get("queue"))

    def _load_dispatcher(self, name: str) -> Dispatcher:
        from sos_exec.systems.plugins import load_plugin

        try:
            return load_plugin(PLUGIN_GROUP, name, Dispatcher)()
        except InputError as error:
            raise self._blame(str(error)) from None
        except Exception as error:  # the user's class may raise anything
            raise self._blame(f"could not be made: {error!r}") from None

    def _ask_dispatcher(self, job: Job) -> Route | None:
        try:
            route = self._dispatcher and self._dispatcher.choose(job)
        except Exception as error:
            raise self._blame(f"failed on '{job.name}': {error!r}") from None
        if not isinstance(route, Route | None):
            raise self._blame(f"must return a Route or None, not {route!r}")
        if route and route.system != POOL and route.system not in self._catalog:
            raise self._blame(f"for '{job.name}': {self._catalog.unknown(route.system)}")
        return route

    def _blame(self, message: str) -> InputError:
        return InputError(
            f"{self._config.where('dispatcher')}: dispatcher {self._config.dispatcher}: {message}"
        )
