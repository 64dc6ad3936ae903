"""Where each task of a run goes: docs/queues.md has the order of precedence."""

from __future__ import annotations

import getpass
from collections.abc import Mapping
from typing import Any, NamedTuple

from sos_exec.runs.jobs.sizing import walltime_for, with_room
from sos_exec.runs.jobs.task import Wish
from sos_exec.runs.options import Options
from sos_exec.systems.batch.catalog import Catalog, Site
from sos_exec.systems.batch.dispatch import AUTO, POOL, Dispatch, Route, parse_route
from sos_exec.systems.batch.flux import study_settings
from sos_exec.systems.batch.system import Job
from sos_exec.systems.config import load_config

_SITE_KEYS = ("queue", "bank", "reservation", "qos")


class Destination(NamedTuple):
    site: Site
    job: Job  # for one task

    def __str__(self) -> str:
        return str(Route(self.site.name, self.job.queue))


class Router:
    """Contacts nothing. Raises InputError for a task that has nowhere to go."""

    def __init__(self, options: Options, in_allocation: bool) -> None:
        self.catalog = Catalog(load_config(options.config))
        self._options = options
        self._pool_only = options.queue == POOL or (
            not options.queue and bool(options.hosts or in_allocation)
        )
        self._dispatch = Dispatch(self.catalog) if options.queue == AUTO else None
        self._route = None
        if options.queue and options.queue not in (AUTO, POOL):
            self._route = parse_route(options.queue, self.catalog)
        self._user = user_name()

    def destination(self, wish: Wish, timeout: float | None = None) -> Destination | None:
        """None is the pool."""
        if self._pool_only or wish.adapter == "local":
            return None
        job = Job(wish.program, self._user, walltime=walltime_for(1, wish.walltime, timeout, self._options))
        job = with_room(job, wish.resources, self._options, 1)[0]
        route = self._choose(wish, _as_written(job, wish.settings))
        return (
            None
            if route is None or route.system == POOL
            else addressed(job, route, wish.settings, self.catalog)
        )

    def _choose(self, wish: Wish, job: Job) -> Route | None:
        if wish.adapter:
            own = parse_route(wish.adapter, self.catalog, f"step {wish.program}: adapter")
            return self._route if self._route and own == (self._route.system, None) else own
        if self._dispatch:
            return self._dispatch.choose(job)
        if self._route or not wish.system:
            return self._route
        return parse_route(wish.system, self.catalog, "batch type")


def addressed(job: Job, route: Route, batch: Mapping[str, Any], catalog: Catalog) -> Destination:
    """The job with its queue and bank: the route's, else the study's, else the system's."""
    site = catalog.site(route.system)
    # A study written for one scheduler has a queue and a bank that mean nothing to another.
    written_for = batch.get("type") or "local"
    if written_for in ("local", site.name) or _family(written_for) == _family(site.settings["type"]):
        job = _as_written(job, batch)
        if site.settings["type"] == "flux":
            site = site._replace(settings=study_settings(site.settings, batch))
    job = site.complete(job._replace(queue=route.queue or job.queue))
    site.options(job, "/")  # a name that no header can hold is refused before anything runs
    return Destination(site, job)


def _as_written(job: Job, batch: Mapping[str, Any]) -> Job:
    named: dict[str, Any] = {key: batch.get(key) for key in _SITE_KEYS}
    return job._replace(**named)


def _family(kind: str) -> str:
    kind = kind.removesuffix("-drmaa")
    return "pbs" if kind in ("openpbs", "torque") else kind


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may give us a number with no name
        return ""
