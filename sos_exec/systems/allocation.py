"""The batch job that surrounds this process, and the choice between it, -j and the default."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from sos_exec.core.errors import InputError
from sos_exec.hosts.host import Host
from sos_exec.hosts.limits import usable_cores

# Any one of its variables shows that a system is there. Where the process tree does not say
# which is innermost, the first wins: Flux runs inside the others, and Slurm can imitate PBS.
_MARKERS = {
    "flux": ("FLUX_URI",),
    "slurm": ("SLURM_JOB_NODELIST", "SLURM_NODELIST", "SLURM_HET_SIZE"),
    "pbs": ("PBS_NODEFILE",),
    "lsf": ("LSB_MCPU_HOSTS", "LSB_DJOB_HOSTFILE", "LSB_HOSTS"),
    "sge": ("PE_HOSTFILE", "SGE_JOB_SPOOL_DIR"),
}

_JOB_MARK = "SOS_EXEC_ALLOCATION"
_RANK_VARIABLES = ("SLURM_PROCID", "FLUX_TASK_RANK", "PMI_RANK", "PMIX_RANK")

# What srun and flux tell the one process that they start. A nested srun would read these as
# its options, and an MPI program run by itself would look for a launcher that is not there.
_STEP_PREFIXES = (
    *("SLURM_STEP", "SLURM_CPU_BIND", "SLURM_MEM_BIND", "SLURM_SRUN_", "SLURM_PMI", "SLURM_PTY_"),
    *("SLURM_LAUNCH_NODE_", "SLURM_DISTRIBUTION", "SRUN_DEBUG", "FLUX_TASK_", "FLUX_PMI_", "JSM_NAMESPACE_"),
    *("PMI_", "PMIX_RANK", "PMIX_NAMESPACE", "PMIX_SERVER_", "PMIX_DSTORE_", "PMIX_ID"),
)

# Name prefixes of what a scheduler sets differently on each host of a job.
HOST_VARIABLE_PREFIXES = (
    *("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"),
    *("SLURMD_", "SLURM_CPUS_ON_NODE", "SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_NODEID"),
    *("SLURM_TASK_PID", "SLURM_TOPOLOGY_", "FLUX_URI", "FLUX_JOB_TMPDIR", "NCPUS", "PBS_NODENUM"),
    *("PBS_TASKNUM", "PBS_VNODENUM", "PBS_JOBCOOKIE", "PBS_MOMPORT", "SGE_JOB_SPOOL_DIR", "SGE_HGR_"),
    *("SGE_BINDING", "SGE_GPU", "QRSH_", "LSB_BIND_", "LSF_PM_TASKID"),
)


class AgentLauncher(NamedTuple):
    """A scheduler's way to start one process on one of the job's hosts."""

    program: str  # its name, for messages
    # (a name from Allocation.hosts, the argument list to run there) -> the argument list to run here
    command: Callable[[str, Sequence[str]], list[str]]
    environment: dict[str, str]  # the launcher's whole environment
    passes_stdin: bool = True  # False: the process reads nothing, so its key must go by file
    passes_output: bool = True  # False: its output goes to the job's log, and its status is lost
    may_be_signalled: bool = True  # False: a signal to the launcher ends the whole job


class Allocation(NamedTuple):
    """What a scheduler has given to this job."""

    system: str  # pbs, slurm, lsf, sge or flux
    job_id: str
    source: str  # where the hosts were read, in words
    hosts: tuple[Host, ...]
    here: str | None = None  # the host whose whole share this very process holds
    end_time: float | None = None  # seconds since the epoch
    warning_signals: tuple[int, ...] = ()  # each means that the job is about to be ended
    launcher: AgentLauncher | None = None  # None where it is not installed, or the job may not use it
    mpi: str = "mpirun"  # the launcher recipe that suits it
    # The hosts that the launcher reaches, each with its line (PBS), rank (Flux) or component (Slurm).
    targets: Mapping[str, str] = {}
    gpu_ids: Mapping[str, tuple[str, ...]] = {}  # by host, where the scheduler tells
    notices: tuple[str, ...] = ()  # what had to be guessed: for the user to see

    def find(self, name: str) -> Host | None:
        """The job's host of that short or full name. `localhost` is this one."""
        members, index = _index_of(self.hosts)
        found = index.find(name) or (name == "localhost" and self.here and index.find(self.here))
        return members[found] if found else None


class HostIndex:
    """Finds a name among others, though one is short and the other full."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_label: dict[str, list[str]] = {}
        for name in dict.fromkeys(names):
            self._by_label.setdefault(name.partition(".")[0], []).append(name)

    def find(self, name: str) -> str | None:
        namesakes = self._by_label.get(name.partition(".")[0], [])
        if name in namesakes:
            return name
        return next(
            (own for own in namesakes if own.startswith(f"{name}.") or name.startswith(f"{own}.")), None
        )


_indexed: tuple[tuple[Host, ...], dict[str, Host], HostIndex] | None = None


def _index_of(hosts: tuple[Host, ...]) -> tuple[dict[str, Host], HostIndex]:
    """Kept for the last tuple seen, by identity: hashing it for each look-up would be quadratic."""
    global _indexed
    if not (_indexed and _indexed[0] is hosts):
        _indexed = hosts, {host.name: host for host in hosts}, HostIndex(host.name for host in hosts)
    return _indexed[1:]


class HostChoice(NamedTuple):
    hosts: list[Host]
    source: str  # "-j", "default", or the allocation's system
    allocation: Allocation | None  # also with -j: its end time and its launcher still apply


def choose_hosts(words: Sequence[str], environment: Mapping[str, str]) -> HostChoice:
    """The -j words if there are any, else the surrounding allocation, else part of this host."""
    if given := words or _share_of_this_task(environment):
        from sos_exec.hosts.parse import parse_hosts

        hosts = parse_hosts(given)
        try:
            allocation = find_allocation(environment)
        except InputError:  # -j is the remedy for an allocation that cannot be read
            allocation = None
        if not allocation:
            return HostChoice(hosts, "-j" if words else "default", None)
        hosts = [_within(host, allocation) for host in hosts]
        if words:
            return HostChoice(hosts, "-j", allocation._replace(notices=()))
        source = "the share of the task that this runs in"
        return HostChoice(hosts, allocation.system, allocation._replace(source=source, notices=()))
    if allocation := find_allocation(environment):
        _refuse_further_copies(environment)
        return HostChoice(list(allocation.hosts), allocation.system, allocation)
    return HostChoice([Host("localhost", min(max(usable_cores() // 2, 2), 8))], "default", None)


def _within(host: Host, allocation: Allocation) -> Host:
    """-j chooses hosts and slots. The memory and GPUs that the job may use there stay what they were."""
    member = allocation.find(host.name)
    if not member:
        return host
    return host._replace(
        memory=member.memory if host.memory is None else host.memory,
        gpus=member.gpus if host.gpus is None else host.gpus,
    )


def _refuse_further_copies(environment: Mapping[str, str]) -> None:
    """Under `srun sos-exec run`, each copy would take the whole job and do all the work."""
    for name in _RANK_VARIABLES:
        if environment.get(name, "0") != "0":
            raise InputError(
                f"this is one of several copies (${name} is {environment[name][:20]}), and each would take "
                "the whole job. Start it once, without srun or mpirun, or give each copy its slots with -j."
            )


def _share_of_this_task(environment: Mapping[str, str]) -> list[str] | None:
    """As -j words. A task of a run in this same job has only its own slots to give out."""
    if environment.get(_JOB_MARK) != _jobs(environment) or "SOS_EXEC_CORES" not in environment:
        return None
    hostfile = environment.get("SOS_EXEC_HOSTFILE")
    return [f"@{hostfile}" if hostfile else environment["SOS_EXEC_CORES"]]


def _jobs(environment: Mapping[str, str]) -> str:
    """Changes in a job that a task submits, although that inherits the task's variables."""
    names = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID", "FLUX_ENCLOSING_ID")
    return ",".join(environment.get(name, "") for name in names)


def find_allocation(environment: Mapping[str, str]) -> Allocation | None:
    """The innermost allocation. Raises InputError if there is one that cannot be read."""
    systems = [system for system, names in _MARKERS.items() if any(name in environment for name in names)]
    if len(systems) > 1:
        from sos_exec.systems.allocations.nesting import innermost_first

        systems = innermost_first(systems)
    for system in systems:
        reader = importlib.import_module(f"sos_exec.systems.allocations.{system}")
        allocation: Allocation | None = reader.read_allocation(environment)
        if allocation:
            from sos_exec.systems.allocations.gpus import settle_gpus

            return settle_gpus(allocation, environment)
    return None


def launcher_for(host: Host, allocation: Allocation | None) -> tuple[AgentLauncher, str] | None:
    """The scheduler's launcher and its name for this host, or None if only SSH leads there."""
    if allocation and allocation.launcher and not host.user:
        member = allocation.find(host.name)
        if member and member.name in allocation.targets:
            return allocation.launcher, member.name
    return None


def starts_here(host: Host, allocation: Allocation | None, launcher: str) -> bool:
    """Whether this host's agent is simply a child of the master, given --launcher.

    Under salloc, or in a narrow job step, the master may sit on one of the job's hosts without
    holding the job's cores and GPUs there. Only the scheduler's launcher can then give them.
    """
    from sos_exec.hosts.local import is_local

    if allocation and (member := allocation.find(host.name)) and not host.user:
        if member.name == allocation.here:
            return True
        if launcher_for(host, allocation) and launcher in ("auto", "scheduler"):
            return False
    return is_local(host)


def task_environment(environment: Mapping[str, str], allocation: Allocation | None) -> dict[str, str]:
    """The master's environment, less what the scheduler meant for the whole job or the master alone."""
    result = dict(environment)
    # PBS always sets both, to the same value: another value is the user's.
    if "PBS_NODEFILE" in result and result.get("OMP_NUM_THREADS") == result.get("NCPUS"):
        result.pop("OMP_NUM_THREADS", None)
    if allocation:
        for name in step_variables(environment):
            del result[name]
        result[_JOB_MARK] = _jobs(environment)
    return result


def step_variables(environment: Mapping[str, str] = os.environ) -> list[str]:
    """The names that an agent started by a scheduler's launcher must not hand on to its tasks."""
    return [name for name in environment if name.startswith(_STEP_PREFIXES)]
