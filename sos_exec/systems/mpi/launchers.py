"""From a `$(LAUNCHER)` token to the shell text that stands for it."""

from __future__ import annotations

import functools
import os
import re
import shlex
from collections.abc import Mapping
from typing import Any

from sos_exec.core.errors import InputError
from sos_exec.core.resources import Placement, Resources
from sos_exec.hosts.host import Host
from sos_exec.systems.allocation import Allocation, launcher_for
from sos_exec.systems.allocations.common import ask, find_program
from sos_exec.systems.config import Config
from sos_exec.systems.mpi import TOOLS
from sos_exec.systems.mpi.catalog import Catalog
from sos_exec.systems.mpi.layout import Layout, Slots, unplaced_layout
from sos_exec.systems.mpi.recipe import Recipe, Values, read_parameters
from sos_exec.workflow.launch import Launch, Launcher

# For steps sent as jobs. On LSF this follows Maestro, whose studies there are written for jsrun.
_PREFERRED = {"slurm": "srun", "flux": "flux", "lsf": "jsrun"}


class Launchers:
    """Make one for a run. `settings` is a step's: `mpi`, `mpi_args` and any recipe parameters."""

    def __init__(self, config: Config, allocation: Allocation | None, environment: Mapping[str, str]) -> None:
        self._config = config
        self._allocation = allocation
        self._environment = environment
        self._usual = allocation.mpi if allocation else "mpirun"
        self._catalog = Catalog(config, environment)

    def unplaced(self, resources: Resources, settings: Values, system: str | None = None) -> Launcher:
        """Names no hosts. `system` is where the step is sent, if not to the pool. Raises InputError."""
        if system is None or system == "local":
            system, preferred = None, self._usual
        else:
            preferred = _PREFERRED.get(self._config.systems.get(system, {}).get("type") or system, "mpirun")
        settings = self._over_system(settings, system)

        def launcher(launch: Launch) -> str:
            layout = unplaced_layout(launch, resources)
            if system is None and self._runs_bare(launch, layout, settings, preferred):
                if settings.get("mpi_args") or settings.get("mpi"):  # unused, but checked
                    self._expand(launch, layout, settings, preferred, here=False)
                return ""
            return self._expand(launch, layout, settings, preferred, here=system is None)

        return launcher

    def placed(self, resources: Resources, placement: Placement, settings: Values) -> Launcher:
        """Deals the placement out to one script's tokens, in the order in which it is called."""
        slots = Slots(resources, placement)
        settings = self._over_system(settings, None)

        def launcher(launch: Launch) -> str:
            layout = slots.take(launch)
            at_home = layout.shares[0].host == placement[0].host
            layout = layout._replace(shares=tuple(s._replace(host=self._name(s.host)) for s in layout.shares))
            # mpi_args were written for the usual launcher, and have been checked against it.
            preferred = self._usual if settings.get("mpi_args") else self._preferred(layout)
            if at_home and self._runs_bare(launch, layout, settings, preferred):
                return ""
            if layout.ranks == 1 and not self._is_installed(self._recipe(launch, settings, preferred)[1]):
                return ""
            if at_home and layout.nodes == 1 and not self._targets(layout):  # its name may be an SSH alias
                layout = layout._replace(shares=(layout.shares[0]._replace(host="localhost"),))
            return self._expand(launch, layout, settings, preferred, here=True)

        return launcher

    def _over_system(self, settings: Values, system: str | None) -> Values:
        """A system's own `mpi_args` go with its own `mpi`, not with another that the step chooses."""
        own = self._config.systems.get(
            system or (self._allocation.system if self._allocation else "local"), {}
        )
        given = {key: value for key, value in settings.items() if value is not None}
        if given.get("mpi", own.get("mpi")) != own.get("mpi"):
            return given
        return {**{key: own[key] for key in ("mpi", "mpi_args") if own.get(key)}, **given}

    def _recipe(self, launch: Launch, settings: Values, preferred: str) -> tuple[str, Recipe]:
        name = launch.recipe or settings.get("mpi") or preferred
        if not isinstance(name, str):
            raise InputError("'mpi' must be the name of a launcher recipe, such as srun or mpirun")
        return name, self._catalog.find(name)

    def _runs_bare(self, launch: Launch, layout: Layout, settings: Values, preferred: str) -> bool:
        """A single rank needs no launcher, unless one is asked for, or is the scheduler's."""
        wanted = launch.recipe or settings.get("mpi") or settings.get("mpi_args") or preferred != "mpirun"
        return layout.ranks == 1 and not (
            wanted and self._is_installed(self._recipe(launch, settings, preferred)[1])
        )

    def _is_installed(self, recipe: Recipe) -> bool:
        return not recipe.program or bool(find_program(recipe.program, self._environment))

    def _expand(self, launch: Launch, layout: Layout, settings: Values, preferred: str, *, here: bool) -> str:
        name, recipe = self._recipe(launch, settings, preferred)
        # mpi_args are written for the step's launcher, and would be wrong for another that a token names.
        explicit, extra = _split_arguments(
            settings.get("mpi_args") if settings.get("mpi", name) == name else None
        )
        values = self._site_values(layout, recipe) if here else {}
        values |= read_parameters(name, recipe, settings, explicit)
        words = recipe.words(layout, values)
        if "rsh" in values and any(values["rsh"] in word for word in words):
            words = ["env", f"SOS_EXEC_RSH={self._routes(layout)}", *words[words[0] == "env" :]]
        gpus = [] if "--gpu_per_rs" in words else _gpu_words(layout)  # jsrun deals out a resource set's
        return " ".join(filter(None, (*map(_quote, words), extra, *map(_quote, gpus))))

    def _name(self, host: str) -> str:
        """As the scheduler, or any other host, knows it."""
        name = os.uname().nodename if host == "localhost" else host
        member = self._allocation and self._allocation.find(name)
        return member.name if member else name

    def _targets(self, layout: Layout) -> dict[str, str]:
        """Empty unless every host of the layout belongs to the job."""
        targets = self._allocation.targets if self._allocation else {}
        hosts = [share.host for share in layout.shares]
        return {host: targets[host] for host in hosts} if all(map(targets.__contains__, hosts)) else {}

    def _preferred(self, layout: Layout) -> str:
        """The scheduler's own launcher, unless that would refuse the layout."""
        allocation, targets = self._allocation, self._targets(layout)
        if not (allocation and targets):
            return "mpirun"
        members = (allocation.find(share.host) for share in layout.shares)
        more_than_given = any(  # by -j
            member and member.slots and share.cores > member.slots
            for member, share in zip(members, layout.shares, strict=True)
        )
        spans_components = allocation.system == "slurm" and len(set(targets.values())) > 1
        return "mpirun" if more_than_given or spans_components else allocation.mpi

    def _site_values(self, layout: Layout, recipe: Recipe) -> dict[str, Any]:
        values: dict[str, Any] = {"tools": TOOLS}
        if not self._allocation:
            return values
        if self._allocation.system == "slurm" and "protocol" in recipe.parameters and self._slurm_protocol:
            values["protocol"] = self._slurm_protocol
        if layout.shares:
            values["system"] = self._allocation.system
        targets = self._targets(layout)
        if self._allocation.system == "slurm" and any(targets.values()):
            values["component"] = ",".join(sorted({*targets.values()}))
        reachable = targets and all(launcher_for(Host(host), self._allocation) for host in targets)
        if reachable and self._allocation.mpi != "jsrun":
            values["rsh"] = os.path.join(TOOLS, "rsh")
        return values

    def _routes(self, layout: Layout) -> str:
        assert self._allocation and self._allocation.launcher
        program = self._allocation.launcher.command(layout.shares[0].host, [])[0]
        targets = (f"{host}={target}" for host, target in self._targets(layout).items())
        return ",".join((self._allocation.system, program, *targets))

    @functools.cached_property
    def _slurm_protocol(self) -> str | None:
        """Where the site names none, ranks could not find each other. PMIx is what most libraries speak."""
        if "SLURM_MPI_TYPE" in self._environment:
            return None
        settings = ask(self._environment, "scontrol", "show", "config") or ""
        if not re.search(r"(?m)^MpiDefault\s*= (none|\(null\))", settings):
            return None
        offered = ask(self._environment, "/bin/sh", "-c", "srun --mpi=list 2>&1") or ""
        return next((protocol for protocol in ("pmix", "pmi2") if protocol in offered.split()), None)


def _split_arguments(arguments: Any) -> tuple[Values, str]:
    """`mpi_args` as parameters if it is a mapping; else as shell text, or a list of single words."""
    if isinstance(arguments, dict):
        return arguments, ""
    if isinstance(arguments, list):
        if any(isinstance(word, list | dict | None) for word in arguments):
            raise InputError("mpi_args: each item of the list must be one word, such as [--bind-to, core]")
        return {}, " ".join(_quote(str(word)) for word in arguments)
    text = " ".join(str(arguments or "").splitlines()).strip()
    try:
        shlex.split(text)
    except ValueError as error:
        raise InputError(f"mpi_args: {str(error).lower()} in {text[:60]!r}") from None
    return {}, text


def _gpu_words(layout: Layout) -> list[str]:
    by_host = {share.host: ",".join(share.gpus) for share in layout.shares}
    different = set(by_host.values())
    if not any(different):
        return []
    entries = [f"={different.pop()}"] if len(different) == 1 else map("=".join, by_host.items())
    return [os.path.join(TOOLS, "own-gpus"), *entries, "--"]


def _quote(word: str) -> str:
    """Sparingly, so that `run="$(LAUNCHER)"; $run program` works too."""
    return word if re.fullmatch(r"[\w@%+=:,./^-]+", word) else shlex.quote(word)
