"""A Grid Engine job: hosts from the parallel environment's file, limits from the job and its queue."""

from __future__ import annotations

import math
import os
import re
import signal
from collections.abc import Mapping, Sequence

from sos_exec.hosts.host import Host
from sos_exec.systems.allocation import AgentLauncher, Allocation, HostIndex
from sos_exec.systems.allocations import common

_MEMORY_REQUESTS = ("h_vmem", "h_rss", "m_mem_free", "mem_free")  # each is for one slot
_GPU_RESOURCE = re.compile(r"(?i)(n|num_?)?gpus?(_cards?)?|cuda")  # each site makes up its own name


def read_allocation(environment: Mapping[str, str]) -> Allocation:
    if "PE_HOSTFILE" in environment:
        source, slots = f"$PE_HOSTFILE, {environment['PE_HOSTFILE']}", _read_hostfile(environment)
    else:
        count = environment.get("NSLOTS", "")
        source, slots = "$NSLOTS", {os.uname().nodename: int(count) if common.is_slot_count(count) else 1}
    job_id = environment.get("JOB_ID", "")
    job = job_id and common.ask(environment, "qstat", "-j", job_id)
    listed = re.search(r"(?m)^hard[ _]resource_list: *(.*)", job or "")
    requests = dict(re.findall(r"(\w+)=([^,\s]+)", listed[1])) if listed else {}
    per_slot = min(filter(None, (_bytes(requests.get(name, "")) for name in _MEMORY_REQUESTS)), default=0)
    gpu_ids = _mapped_gpus(environment, job or "", list(slots))
    gpus: Mapping[str, int | None] = {name: len(gpu_ids.get(name, ())) for name in slots}
    if not gpu_ids:
        gpus = _counted_gpus(environment, requests, slots) if job else {}
    hosts = [
        Host(name, count, memory=per_slot * count or None, gpus=gpus.get(name))
        for name, count in slots.items()
    ]
    return Allocation(
        system="sge",
        job_id=job_id,
        source=source,
        hosts=tuple(hosts),
        here=common.local_name(hosts),
        end_time=_end_time(environment, requests) if job else None,
        warning_signals=(signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU),
        launcher=_launcher(environment) if job_id and len(hosts) > 1 else None,
        targets=dict.fromkeys(slots, ""),
        gpu_ids=gpu_ids,
        notices=(common.no_answer("qstat -j"),) if job_id and not job else (),
    )


def _read_hostfile(environment: Mapping[str, str]) -> dict[str, int]:
    """A host has a line for each queue that gives it slots."""
    rows = common.read_rows("PE_HOSTFILE", environment)
    for row in rows:
        if len(row) < 2 or not common.is_slot_count(row[1]):
            problem = f"whose line {' '.join(row)[:60]!r} does not start with a host and a count"
            raise common.unreadable("PE_HOSTFILE", f"{environment['PE_HOSTFILE']!r}, {problem}")
    return common.add_up((row[0], int(row[1])) for row in rows)


def _mapped_gpus(environment: Mapping[str, str], job: str, names: list[str]) -> dict[str, tuple[str, ...]]:
    """From a resource map, `gpu=a=(0 1),gpu=b=(gpu2)`. The first host's is also in a variable."""
    task = environment.get("SGE_TASK_ID", "").replace("undefined", "") or "1"
    line = re.search(rf"(?m)^resource[ _]map +{re.escape(task)}:(.*)", job)
    grants = re.findall(r"(\w+)=([^=,\s]+)=\(([^)]*)\)", line[1]) if line else []
    grants += [(name[8:], names[0], ids) for name, ids in environment.items() if name.startswith("SGE_HGR_")]
    spelling = HostIndex(names)
    found: dict[str, tuple[str, ...]] = {}
    for resource, host, ids in grants:
        numbers = re.findall(r"(?:GPU|MIG)-[\da-f]{8}\S*|\d+(?!\S)", ids)
        is_gpu = re.search(r"(?i)gpu|cuda", resource) and not resource.startswith("TASK_")
        if is_gpu and numbers and (name := spelling.find(host)):
            found.setdefault(name, tuple(dict.fromkeys(numbers)))
    return found


def _counted_gpus(
    environment: Mapping[str, str], requests: Mapping[str, str], slots: Mapping[str, int]
) -> Mapping[str, int | None]:
    """From a plain consumable. A host that is left out may use all that it has."""
    resource = next(filter(_GPU_RESOURCE.fullmatch, requests), None)
    if not resource:
        exclusive = any(requests.get(name, "").lower() in ("true", "1") for name in ("exclusive", "excl"))
        return {} if exclusive else dict.fromkeys(slots, 0)
    complexes = map(str.split, (common.ask(environment, "qconf", "-sc") or "").splitlines())
    kind = next((row[5] for row in complexes if len(row) > 5 and resource in row[:2]), "HOST")
    if kind == "NO" or not re.fullmatch(r"\d{1,4}(\.\d*)?", requests[resource]):
        return {}  # it only chooses the hosts
    amount, first = float(requests[resource]), next(iter(slots))
    return {
        name: math.ceil(amount * {"YES": count, "JOB": name == first}.get(kind, 1))
        for name, count in slots.items()
    }


def _bytes(size: str) -> int:
    """`2G` counts in powers of 1024, and `2g` in powers of 1000."""
    match = re.fullmatch(r"(\d+(?:\.\d*)?)([kmgtKMGT]?)", size)
    if not match:
        return 0
    power = " kmgt".index(match[2].lower() or " ")
    return int(float(match[1]) * (1024 if match[2].isupper() else 1000) ** power)


def _end_time(environment: Mapping[str, str], requests: Mapping[str, str]) -> float | None:
    """The soft limit counts too: it kills a parallel job without warning."""
    limits = [requests.get(name, "") for name in ("h_rt", "s_rt")]
    if "QUEUE" in environment:
        instance = f"{environment['QUEUE']}@{environment.get('HOSTNAME') or os.uname().nodename}"
        limits += re.findall(r"(?m)^[hs]_rt +(\S+)", common.ask(environment, "qconf", "-sq", instance) or "")
    seconds = [_seconds(limit) for limit in limits if re.fullmatch(r"\d+|\d*:\d*:\d*", limit)]
    try:
        start = os.stat(os.path.join(environment["SGE_JOB_SPOOL_DIR"], "config")).st_mtime
    except (KeyError, OSError):
        return None
    return start + min(seconds) if seconds else None


def _seconds(limit: str) -> int:
    return sum(int(field or 0) * 60**power for power, field in enumerate(reversed(limit.split(":"))))


def _launcher(environment: Mapping[str, str]) -> AgentLauncher | None:
    qrsh = common.find_program("qrsh", environment)
    settings = "PE" in environment and common.ask(environment, "qconf", "-sp", environment["PE"])
    if not qrsh or re.search(r"(?im)^control_slaves +false", settings or ""):
        return None

    def command(host: str, argv: Sequence[str]) -> list[str]:
        return [qrsh, "-inherit", "-V", "-noshell", host, *common.SHIELD, *argv]

    portable = common.portable(environment, "SGE_JOB_SPOOL_DIR")
    return AgentLauncher("qrsh -inherit", command, portable, may_be_signalled=False)
