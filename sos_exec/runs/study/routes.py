"""Where a step runs, and how it launches its ranks there. A plain local study imports none of that."""

from __future__ import annotations

import functools
import os
import re
from typing import TYPE_CHECKING

from sos_exec.core.resources import Placement
from sos_exec.runs.options import Options
from sos_exec.systems.allocation import Allocation, choose_hosts
from sos_exec.workflow.launch import Launcher
from sos_exec.workflow.plan import Request, Step

if TYPE_CHECKING:
    from sos_exec.runs.jobs.routing import Destination, Router
    from sos_exec.runs.jobs.task import Wish
    from sos_exec.systems.mpi.launchers import Launchers


class Routes:
    def __init__(self, options: Options) -> None:
        self.options = options
        self._destinations: dict[tuple[str, int], Destination | None] = {}
        if options.queued:
            _ = self._router  # a bad -q is one mistake, not one for each step

    def vet(self, step: Step, request: Request) -> None:
        """Raises InputError for an unknown system or recipe, or for arguments that do not suit it."""
        if launcher := self.unplaced_launcher(step, request):
            for launch in request.launches:
                launcher(launch)

    def destination(self, step: Step, request: Request) -> Destination | None:
        """None is the pool."""
        if not (request.system or self.options.queued):
            return None
        key = step.name, id(request)
        if key not in self._destinations:
            self._destinations[key] = self._router.destination(
                self.wish(step, request), request.policy.timeout
            )
        return self._destinations[key]

    def wish(self, step: Step, request: Request) -> Wish:
        from sos_exec.runs.jobs.task import Wish

        resources, settings = request.resources, request.settings
        usual = str(settings.get("nodes"))  # in Maestro's shape, `batch` gives this to jobs alone
        if not resources.nodes and re.fullmatch("[0-9]{1,9}", usual) and int(usual) <= resources.ranks:
            resources = resources._replace(nodes=int(usual))
        return Wish(step.name, resources, request.walltime, request.adapter, request.system, settings)

    def launcher(self, request: Request, placement: Placement) -> Launcher:
        return self._launchers.placed(request.resources, placement, request.settings)

    def unplaced_launcher(self, step: Step, request: Request) -> Launcher | None:
        """What the tokens would give before any host is known. None if there are none."""
        destination = self.destination(step, request)
        if not request.launches:
            return None
        if destination is None:
            return self._launchers.unplaced(request.resources, request.settings)
        site = destination.site
        settings = {**site.launcher_settings, **request.settings}
        return self._launchers.unplaced(request.resources, settings, site.settings["type"])

    @functools.cached_property
    def _allocation(self) -> Allocation | None:
        return choose_hosts(self.options.hosts, os.environ).allocation

    @functools.cached_property
    def _router(self) -> Router:
        from sos_exec.runs.jobs.routing import Router

        return Router(self.options, in_allocation=self._allocation is not None)

    @functools.cached_property
    def _launchers(self) -> Launchers:
        from sos_exec.systems.config import load_config
        from sos_exec.systems.mpi.launchers import Launchers

        return Launchers(load_config(self.options.config), self._allocation, os.environ)
