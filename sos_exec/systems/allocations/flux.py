"""A Flux instance, or one job of it. No variable lists the hosts: the instance is asked for its R."""

from __future__ import annotations

import json
import os
import signal
from collections.abc import Mapping, Sequence
from typing import Any

from sos_exec.hosts.host import Host
from sos_exec.hosts.ranges import expand_hostlist
from sos_exec.systems.allocation import AgentLauncher, Allocation
from sos_exec.systems.allocations import common


def read_allocation(environment: Mapping[str, str]) -> Allocation | None:
    job_id = environment.get("FLUX_JOB_ID")
    if not job_id:
        owner = common.ask(environment, "flux", "getattr", "security.owner")
        if owner and owner.strip() != str(os.getuid()):
            return None  # the site's own instance, seen from a login node
    # In a task of `flux run`, the instance's resources are those of the parent.
    query = ("flux", "job", "info", job_id, "R") if job_id else ("flux", "kvs", "get", "resource.R")
    try:
        execution = json.loads(common.ask(environment, *query) or "")["execution"]
        members = _members(execution)
    except (ValueError, KeyError, TypeError):
        raise common.unreadable("FLUX_URI", f"set, but `{' '.join(query)}` gave no resources") from None

    cores = common.add_up((name, len(_ids(held.get("core")))) for name, _, held in members)
    gpu_ids: dict[str, tuple[str, ...]] = {}
    targets: dict[str, str] = {}
    for position, (name, rank, held) in enumerate(members):  # a test instance has several ranks on a host
        gpu_ids[name] = tuple(dict.fromkeys([*gpu_ids.get(name, ()), *_ids(held.get("gpu"))]))
        targets.setdefault(name, str(position if job_id else rank))
    hosts = [Host(name, count, gpus=len(gpu_ids[name])) for name, count in cores.items()]
    return Allocation(
        system="flux",
        job_id=job_id or environment.get("FLUX_ENCLOSING_ID", ""),
        source=" ".join(query),
        hosts=tuple(hosts),
        here=common.local_name(hosts),
        end_time=execution.get("expiration") or None,
        warning_signals=(signal.SIGALRM, signal.SIGUSR1),
        launcher=_launcher(environment, job_id, targets),
        mpi="mpirun" if job_id else "flux",  # `flux run` in a job would start a new job beside it
        targets=targets,
        gpu_ids=gpu_ids,
    )


def _ids(id_set: str | None) -> list[str]:
    return expand_hostlist(f"[{id_set.strip('[]')}]") if id_set else []


def _members(execution: dict[str, Any]) -> list[tuple[str, int, dict[str, str]]]:
    """Each broker's host, rank, and cores and GPUs. The host list goes with the ranks in rising order."""
    held = {int(rank): entry["children"] for entry in execution["R_lite"] for rank in _ids(entry["rank"])}
    names = [name for hostlist in execution["nodelist"] for name in expand_hostlist(hostlist)]
    return [(name, rank, held[rank]) for name, rank in zip(names, sorted(held), strict=True)]


def _launcher(environment: Mapping[str, str], job_id: str | None, ranks: Mapping[str, str]) -> AgentLauncher:
    flux = common.find_program("flux", environment) or "flux"

    def command(host: str, argv: Sequence[str]) -> list[str]:
        # Not `flux run`: agents would hold the cores that their own MPI steps then wait for.
        return [flux, "exec", *([f"--jobid={job_id}"] if job_id else []), "-r", ranks[host], *argv]

    return AgentLauncher("flux exec", command, common.portable(environment, "FLUX_URI"))
