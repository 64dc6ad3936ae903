"""A Slurm job: hosts and cores from its variables, the rest from scontrol."""

from __future__ import annotations

import re
import signal
from collections.abc import Mapping, Sequence

from sos_exec.core.errors import InputError
from sos_exec.hosts.host import Host
from sos_exec.hosts.ranges import expand_hostlist
from sos_exec.systems.allocation import AgentLauncher, Allocation
from sos_exec.systems.allocations import common

_MEBIBYTE = 1 << 20

# srun reads the job's other variables as its own options. These only lead it to the job.
_NEEDED_BY_SRUN = ("SLURM_JOB_ID", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_WORKING_CLUSTER")

_STEP_OPTIONS = (
    *("--overlap", "--whole", "--cpu-bind=none"),  # all of the job's share, without blocking later steps
    *("--kill-on-bad-exit=0", "--no-kill", "--wait=0"),  # whatever the site's defaults
    *("--mpi=none", "--export=ALL", "--input=0", "--quiet", "--job-name=sos-exec"),
)


def read_allocation(environment: Mapping[str, str]) -> Allocation:
    job_id = environment.get("SLURM_JOB_ID") or environment.get("SLURM_JOBID", "")
    groups = environment.get("SLURM_HET_SIZE", "")
    suffixes = (
        [f"_HET_GROUP_{group}" for group in range(int(groups))] if common.is_slot_count(groups) else [""]
    )
    components = [_component(environment, suffix) for suffix in suffixes]
    details = job_id and common.ask(
        environment, "scontrol", "-d", "show", "job", job_id, SLURM_TIME_FORMAT="%s"
    )
    details = _records_of(job_id, details or "")

    hosts = _merge([host for component in components for host in component])
    gpu_ids = _fill_in(hosts, details)
    targets = {
        host.name: str(group) if groups else ""
        for group, component in reversed(list(enumerate(components)))
        for host in component
    }
    end_time = _end_time(details, environment)
    in_batch_script = "SLURMD_NODENAME" in environment and "SLURM_STEP_ID" not in environment
    if in_batch_script:
        here: str | None = environment["SLURMD_NODENAME"]
    else:
        here = None if details else common.local_name(hosts.values())
    return Allocation(
        system="slurm",
        job_id=job_id,
        source="$SLURM_JOB_NODELIST and $SLURM_JOB_CPUS_PER_NODE" + (" of each component" if groups else ""),
        hosts=tuple(hosts.values()),
        here=here,
        end_time=end_time,
        warning_signals=(signal.SIGUSR1, signal.SIGUSR2),
        launcher=_launcher(environment, job_id, targets, _tasks_to_hold(gpu_ids, details)),
        mpi="srun",
        targets=targets,
        gpu_ids=gpu_ids,
        notices=(common.no_answer("scontrol show job"),) if job_id and not (details or end_time) else (),
    )


def _component(environment: Mapping[str, str], suffix: str) -> list[Host]:
    variable = f"SLURM_JOB_NODELIST{suffix}"
    if variable not in environment and not suffix:
        variable = "SLURM_NODELIST"
    try:
        names = expand_hostlist(environment.get(variable, "").strip())
    except InputError as error:
        raise common.unreadable(variable, f"not a host list: {error}") from None
    if not names:
        raise common.unreadable(variable, "empty")
    cores = _cores(environment, f"SLURM_JOB_CPUS_PER_NODE{suffix}", len(names))

    def mebibytes(name: str) -> int:
        value = environment.get(name + suffix, "")
        return int(value) * _MEBIBYTE if value.isdecimal() else 0

    per_node, per_core = mebibytes("SLURM_MEM_PER_NODE"), mebibytes("SLURM_MEM_PER_CPU")
    return [
        Host(name, slots, memory=per_node or per_core * (slots or 0) or None)
        for name, slots in zip(names, cores, strict=True)
    ]


def _cores(environment: Mapping[str, str], variable: str, hosts: int) -> Sequence[int | None]:
    """Expands `2(x2),1`. Without the variable, each host's own cores decide."""
    if variable not in environment:
        return [None] * hosts
    text = environment[variable]
    counts: list[int] = []
    for run in text.split(","):
        match = re.fullmatch(r"(\d+)(?:\(x(\d+)\))?", run.strip())
        if not match or not all(map(common.is_slot_count, match.groups("1"))) or len(counts) > hosts:
            raise common.unreadable(variable, f"{text[:80]!r}, which is not a list of counts like 4(x2),1")
        counts += [int(match[1])] * min(int(match[2] or 1), hosts + 1)
    if len(counts) != hosts:
        raise common.unreadable(variable, f"{text[:80]!r}, which does not suit the job's {hosts} hosts")
    return counts


def _merge(hosts: list[Host]) -> dict[str, Host]:
    """Components may share a host. A step holds one component's part only, so the first counts."""
    merged: dict[str, Host] = {}
    for host in hosts:
        merged.setdefault(host.name, host)
    return merged


def _records_of(job_id: str, details: str) -> str:
    """The id of an array's last member is also the array's, and scontrol then shows every member."""
    own = re.compile(rf"JobId=(?:{re.escape(job_id)}\s|\d+ HetJobId=)")
    return "".join(filter(own.match, re.split(r"(?m)^(?=JobId=)", details)))


def _fill_in(hosts: dict[str, Host], details: str) -> dict[str, tuple[str, ...]]:
    """Gives each host its memory and GPUs, and returns the GPUs' numbers."""
    gpu_ids: dict[str, tuple[str, ...]] = {}
    no_gpus = None if "OverSubscribe=NO" in details else 0  # exclusive hosts come with all they have
    lines = re.findall(r"(?m)^\s+Nodes=(\S+) CPU_IDs=\S* Mem=(\d+) GRES\w*=(\S*)", details)
    for names, memory, resources in reversed(lines):
        indices = ",".join(re.findall(r"\bgpu\b[^(,]*\(IDX:([\d,-]+)\)", resources))
        ids = tuple(expand_hostlist(f"[{indices}]")) if indices else ()
        for name in filter(hosts.__contains__, expand_hostlist(names)):
            gpus = len(ids) or (None if "gpu" in resources else no_gpus)
            hosts[name] = hosts[name]._replace(memory=int(memory) * _MEBIBYTE or None, gpus=gpus)
            gpu_ids[name] = ids
    return gpu_ids


def _end_time(details: str, environment: Mapping[str, str]) -> float | None:
    if not details:
        stated = environment.get("SLURM_JOB_END_TIME", "")  # since 23.02; stale once a limit is changed
        return float(stated) if stated.isdecimal() else None
    if "TimeLimit=UNLIMITED" in details:  # EndTime is then a year from the start
        return None
    return min(map(float, re.findall(r"\sEndTime=(\d+)\s", details)), default=None)


def _tasks_to_hold(gpu_ids: Mapping[str, tuple[str, ...]], details: str) -> dict[str, int]:
    """Under --gpus-per-task a step is refused more GPUs than its tasks amount to."""
    per_task = re.search(r"TresPerTask=\S*?\bgpu(?::[^:=,\s]+)??(?:[:=](\d+))?[,\s]", details)
    if not per_task:
        return {}
    return {name: max(len(ids) // max(int(per_task[1] or 1), 1), 1) for name, ids in gpu_ids.items()}


def _launcher(
    environment: Mapping[str, str], job_id: str, groups: Mapping[str, str], tasks: Mapping[str, int]
) -> AgentLauncher | None:
    srun = common.find_program("srun", environment)
    if not (srun and job_id):
        return None

    def command(host: str, argv: Sequence[str]) -> list[str]:
        count = tasks.get(host, 1)
        where = [f"--het-group={groups[host]}"] if groups[host] else []
        where += ["--nodes=1", f"--ntasks={count}", f"--nodelist={host}"]
        only_first = ["/bin/sh", "-c", '[ "$SLURM_LOCALID" != 0 ] || exec "$@"', "sh"] if count > 1 else []
        return [srun, *where, *_STEP_OPTIONS, *only_first, *argv]

    clean = {
        name: value
        for name, value in common.portable(environment).items()
        if name in _NEEDED_BY_SRUN or not name.startswith(("SLURM_", "SRUN_"))
    }
    return AgentLauncher("srun", command, {**clean, "SLURM_JOB_ID": job_id})
